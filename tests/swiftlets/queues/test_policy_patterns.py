from parleymq.swiftlets.queues.policies import Policy, policy_for


def test_a_pattern_that_backtracks_without_end_does_not_apply():
    policy = Policy(name="p", pattern="(a+)+$", definition={})
    assert policy_for([policy], "aaa") is policy
    assert policy_for([policy], "a" * 254 + "!") is None
