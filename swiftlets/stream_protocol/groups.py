"""Chooses the single active consumer of each group."""

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.stream.engine.ports import GroupMember
from parleymq.swiftlets.queues.queue import Queue

_Groups = dict[tuple[Queue, str], "Group"]


class Group:
    """On a plain stream the oldest member is active.

    On a super stream the members take the partitions in turn, so one that joins may displace
    another. It starts only once that one has stepped down, and has had time to store its offset.
    """

    def __init__(self, groups: _Groups, stream: Queue, name: str, partition: int) -> None:
        self.partition = partition
        self._groups = groups
        self._stream = stream
        self._name = name
        self._members: list[GroupMember] = []
        self._active: GroupMember | None = None
        self._is_stepping_down = False

    def join(self, member: GroupMember) -> None:
        self._groups[self._stream, self._name] = self
        self._members.append(member)
        self._rebalance()

    def leave(self, member: GroupMember) -> None:
        self._members.remove(member)
        if not self._members:
            del self._groups[self._stream, self._name]
        self.stepped_down(member)

    def stepped_down(self, member: GroupMember) -> None:
        if member is self._active:
            self._active, self._is_stepping_down = None, False
        self._rebalance()

    def _rebalance(self) -> None:
        if not self._members or self._stream.deleted or self._is_stepping_down:
            return
        wanted = self._members[self.partition % len(self._members)]
        if self._active is None:
            self._active = wanted
            wanted.activate()
        elif self._active is not wanted:
            self._is_stepping_down = True
            self._active.deactivate()


class Groups:
    """A group exists while it has members."""

    def __init__(self) -> None:
        self._groups: _Groups = {}

    def group(self, stream: Queue, name: str, partition: int) -> Group:
        """`partition` is the stream's place in its super stream, and 0 if it has none."""
        if not name:
            raise PreconditionFailed("a single active consumer needs a name")
        group = self._groups.get((stream, name)) or Group(self._groups, stream, name, partition)
        if group.partition != partition:
            raise PreconditionFailed(
                f"the consumers {name!r} of {stream.name!r} disagree about its super stream"
            )
        return group
