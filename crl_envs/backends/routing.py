"""Choose the back end for a task, and the transport that it runs over."""

from collections.abc import Callable
from typing import Any

from crl_envs.backends.copies import Copies
from crl_envs.backends.generic import GenericCopies
from crl_envs.classic.specs import SPECS
from crl_envs.errors import ScenarioError, resolve
from crl_envs.scenario.model import Task
from crl_envs.scenario.values import as_choice

TRANSPORTS = {"local": "crl_envs.backends.routing:Transport", "ray": "crl_envs.ray.transport:RayTransport"}


def backend_for(task: Task) -> type[Copies]:
    backend: type[Copies] = GenericCopies
    if isinstance(task.env, str) and task.env in SPECS:
        backend = resolve(
            "crl_envs.classic.wrapped:WrappedCopies" if task.wrappers else "crl_envs.classic.copies:ClassicCopies"
        )
    return backend


class Transport:
    """Opens copies in this process. Other transports open them elsewhere, with the same results."""

    def open(self, backend: type[Copies], num_envs: int, *, evaluation: bool, render: bool) -> Copies:
        return backend(num_envs, evaluation=evaluation, render=render)

    def close(self) -> None:
        """Called after the copies that it opened have been closed."""


def open_transport(name: str = "local", **options: Any) -> Transport:
    transport: Callable[..., Transport] = resolve(TRANSPORTS[as_choice(name, TRANSPORTS, "backend")])
    if options and transport is Transport:
        raise ScenarioError(f"the local back end takes no options, got {', '.join(options)}", "backend_options")
    return transport(**options)
