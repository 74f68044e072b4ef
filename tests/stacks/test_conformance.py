"""The built-in stacks pass the kit that other people's do."""

from parleymq.stacks.smqp.engine.features import known_features
from parleymq.testing.conformance import Conformance, smqp_behaviours


class TestBuiltIn(Conformance):
    released = True


def test_the_kit_checks_every_feature_of_a_client_stack():
    assert set(smqp_behaviours.BEHAVIOURS) == set(known_features())
