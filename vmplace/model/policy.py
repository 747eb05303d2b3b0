"""What the operator keeps from the VMs: the host's own reserve, and what is set aside."""

from dataclasses import dataclass, field

from vmplace.model.request import Reserve, SetAside, Spec


@dataclass(frozen=True)
class HostPolicy:
    """The CPUs and memory that no VM may be given."""

    reserve: Reserve = field(default_factory=Reserve)
    set_aside: tuple[SetAside, ...] = ()
    source: str = field(default="", compare=False)  # where it was read, for messages

    def with_spec(self, spec: Spec) -> "HostPolicy":
        """The policy for a plan of this spec. What the spec states wins."""
        reserve = self.reserve if spec.reserve == Reserve() else spec.reserve
        return HostPolicy(reserve, spec.set_aside or self.set_aside, self.source)
