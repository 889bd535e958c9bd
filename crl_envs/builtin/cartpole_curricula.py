"""The names of tella's CartPole curricula."""

from crl_envs.builtin import Builtin

SCENARIOS: dict[str, Builtin] = {}
CURRICULA = {
    "SimpleCartPole": "crl_envs.curriculum.cartpole:SimpleCartPoleCurriculum",
    "CartPole-1000": "crl_envs.curriculum.cartpole:CartPole1000Curriculum",
}
