"""`Versions` tracks who uses each stack, when it was last used, and whether it is retired."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from parleymq.negotiation import Stack
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.mgmt.engine.features import FAMILY as MANAGEMENT_FAMILY
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .call import ToolVisit
from .model import StackUsers, Use

log = logging.getLogger("parleymq.mgmt")

_RETIRED: Final = "retired stack"
_LAST_USED: Final = "stack use"
_SAVE_AFTER_MS: Final = 5 * 60_000
_RECENT_MS: Final = 10 * 60_000
_NAMED_USERS: Final = 20


class Versions:
    def __init__(self, kernel: Kernel, sources: Sequence[StackUsers]) -> None:
        self._kernel = kernel
        self._sources = sources
        self._store = kernel.get(StoreSwiftlet).store
        offers = kernel.get(NetSwiftlet).offers
        self._retired = offers.retired
        self._saved_ms: dict[str, int] = self._store.all(_LAST_USED)
        self.last_used_ms = dict(self._saved_ms)
        offers.add_use_listener(lambda stack, connection: self.record_use(stack.name))
        self._recent_ms: dict[tuple[str, str], int] = {}
        for source in sources:
            if source.report is not None:
                source.report(kernel, self._requested)
        self._retired.update(map(tuple, self._store.all(_RETIRED).values()))
        if not self._served(MANAGEMENT_FAMILY):
            # They stay retired in the store, in case the router is upgraded again.
            log.warning("every management stack of this release is retired: serving them anyway")
            self._retired -= {key for key in self._retired if key[0] == MANAGEMENT_FAMILY}

    def stacks(self) -> list[Stack]:
        return self._kernel.registry.all_stacks()

    def is_retired(self, stack: Stack) -> bool:
        return (stack.family, stack.version) in self._retired

    def uses(self) -> dict[str, list[Use]]:
        """Return the current users of each stack, by the stack's name."""
        found = defaultdict(list)
        for source in self._sources:
            for use in source.uses(self._kernel):
                found[use.stack].append(use)
        for name, uses in found.items():
            if not all(use.is_away for use in uses):
                self.record_use(name)
        since_ms = self._kernel.turn.monotonic_ms() - _RECENT_MS
        self._recent_ms = {key: at for key, at in self._recent_ms.items() if at > since_ms}
        for stack, who in self._recent_ms:
            found[stack].append(Use(stack=stack, who=who))
        return found

    def record_use(self, stack: str) -> None:
        """Record that the stack of this name is being used now."""
        self.last_used_ms[stack] = self._kernel.turn.now_ms()

    def sample(self) -> None:
        self.uses()
        self.save_times(_SAVE_AFTER_MS)

    def save_times(self, least_change_ms: int = 0) -> None:
        for name, at_ms in self.last_used_ms.items():
            if abs(at_ms - self._saved_ms.get(name, 0)) > least_change_ms:
                self._saved_ms[name] = at_ms
                self._store.put(_LAST_USED, name, at_ms)

    def retire(self, stack: Stack, visit: ToolVisit, force: bool) -> list[str]:
        """Stop serving the stack, and return the names of the peers that this disconnected."""
        uses = self.uses()[stack.name]
        if stack.family == MANAGEMENT_FAMILY and self._served(stack.family) == [stack]:
            raise PreconditionFailed(f"{stack.name} is the last stack that administrators have")
        if stack.name == visit.stack:
            raise PreconditionFailed(f"this tool is using {stack.name}; {hints.PIN}")
        if visit.routed and uses and any(stack.family in s.lifelines for s in self._sources):
            raise PreconditionFailed(
                f"this tool may depend on {stack.name} to reach the router; connect to it directly"
            )
        if uses and not force:
            raise PreconditionFailed(
                f"{stack.name} is in use by {'; '.join(user_names(uses))}; {hints.FORCE}"
            )
        self._retired.add((stack.family, stack.version))
        self._store.put(_RETIRED, stack.name, [stack.family, stack.version])
        for use in uses:
            if use.end is not None:
                use.end(f"{stack.name} has been retired")
        return user_names([use for use in uses if use.end is not None])

    def reinstate(self, stack: Stack) -> None:
        self._retired.discard((stack.family, stack.version))
        self._store.delete(_RETIRED, stack.name)

    def rollback_effects(self, release: int) -> Iterator[dict[str, str]]:
        """Yield what would happen to each user of a later stack if the router ran that release."""
        uses = self.uses()
        for stack in self.stacks():
            if stack.is_foreign or stack.version <= release:
                continue
            left = [each for each in self._served(stack.family) if each.version <= release]
            if not left and self._served(stack.family)[-1:] == [stack] and not uses[stack.name]:
                detail = f"release {release} would serve no {stack.family} stack"
                yield {
                    "stack": stack.name,
                    "who": "any later user",
                    "outcome": "stranded",
                    "detail": detail,
                }
            for use in uses[stack.name]:
                common = [each for each in left if not use.offered or each.version in use.offered]
                row = {"stack": stack.name, "who": use.who}
                if common:
                    yield row | {"outcome": "falls back", "detail": _loss(stack, common[-1])}
                else:
                    has = ", ".join(map(str, use.offered or [stack.version]))
                    serves = ", ".join(str(each.version) for each in left) or "none"
                    detail = f"it has {has}, and release {release} would serve {serves}"
                    yield row | {"outcome": "stranded", "detail": detail}

    def _requested(self, stack: str, who: str) -> None:
        self.record_use(stack)
        self._recent_ms[stack, who] = self._kernel.turn.monotonic_ms()

    def _served(self, family: str) -> list[Stack]:
        return [s for s in self._kernel.registry.stacks(family) if not self.is_retired(s)]


def user_names(uses: Sequence[Use]) -> list[str]:
    more = [f"and {len(uses) - _NAMED_USERS} more"] if len(uses) > _NAMED_USERS else []
    return [use.who for use in uses[:_NAMED_USERS]] + more


def _loss(stack: Stack, fallback: Stack) -> str:
    lost = []
    if isinstance(stack, TableStack) and isinstance(fallback, TableStack):
        lost = sorted(feature.name for feature in stack.features - fallback.features)
    return f"to {fallback.name}" + (f", without {', '.join(lost)}" if lost else "")
