"""What a choice of CUDA and cuDNN is judged against."""

from dataclasses import dataclass

from jaxkiln.model.checkout import Checkout, HermeticLists
from jaxkiln.model.knowledge import Nvidia, Support
from jaxkiln.model.versions import capability_number, numbers


@dataclass(frozen=True)
class Ground:
    """With no `checkout`, only the rules that hold for every JAX revision apply."""

    nvidia: Nvidia
    support: tuple[Support, ...] = ()
    checkout: Checkout | None = None
    lists: HermeticLists | None = None
    gpus: tuple[str, ...] = ()  # the capabilities that the wheels must serve
    gpus_are_hosts: bool = False
    has_own_toolkit: bool = False  # JetPack's, which is then the default

    @property
    def capabilities(self) -> list[int]:
        return sorted(set(map(capability_number, self.gpus)))

    def floor(self, major: int | None = None) -> Support | None:
        """Upstream's oldest supported versions for this revision, with that CUDA major."""
        if self.checkout is None or self.checkout.project != "jax":
            return None
        version = numbers(self.checkout.version)
        rows = [r for r in self.support if numbers(r.since) <= version and r.major in (None, major)]
        return max(rows, key=lambda row: (row.major or 0, numbers(row.since)), default=None)
