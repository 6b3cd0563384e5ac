"""Federated averaging at all registries at once. `State` says what an errand is."""

from __future__ import annotations

from collections.abc import Iterable

from hpctl.federation.training import RESULT, START, State


def may_send_errands(state: State) -> bool:
    """A private turn is recorded as it is taken, and one by file is taken alone."""
    training = state.training
    is_busy = state.errand or state.awaited or state.step is not None
    return state.turn.leg.federated and not (
        is_busy or training.route.is_private or training.received
    )


def errands_of(state: State) -> list[State]:
    errands = []
    for registry, progress in state.progress.errands().items():
        # In a federated leg, a cycle's hops start from the weights that are being validated.
        name = progress.turn.weights or START
        weights = {name: state.weights[name]}
        errands.append(State(state.training, state.leg, progress, weights, errand=registry))
        state.awaited.append(registry)
    return errands


def is_done(errand: State) -> bool:
    return errand.turn.action == "done"


def is_collected(errand: State) -> bool:
    return not (errand.scores or RESULT in errand.weights)


def errand_for(state: State, states: Iterable[State]) -> State | None:
    """The finished errand that has the result of this state's next turn."""
    for other in states:
        is_its = other.training is state.training and other.errand == state.place
        if is_its and is_done(other):
            return other
    return None


def can_go_on(state: State, states: Iterable[State]) -> bool:
    if state.errand:
        return not is_done(state)
    return state.place not in state.awaited or bool(errand_for(state, states))
