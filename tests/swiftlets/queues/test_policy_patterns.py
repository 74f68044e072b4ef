from parleymq.swiftlets.queues.rules.policies import Policy, exchange_policy


def test_a_pattern_that_backtracks_without_end_does_not_apply():
    policy = Policy(name="p", pattern="(a+)+$", definition={})
    assert exchange_policy([policy], "aaa") is policy
    assert exchange_policy([policy], "a" * 254 + "!") is None
