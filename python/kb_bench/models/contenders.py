"""The ways of running a model that are compared."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contender:
    name: str
    #: None runs the model as it is.
    backend: str | None = None
    mode: str = "default"
    #: Whether weights count as constants, which only inference can use.
    freezes: bool = False

    @property
    def is_kb(self) -> bool:
        return self.backend == "kb"

    @property
    def tunes(self) -> bool:
        return self.mode == "max-autotune"

    @property
    def replays(self) -> bool:
        """Whether it is a mode of Inductor that replays CUDA graphs from a pool of its own."""
        return not self.is_kb and self.mode != "default"

    @property
    def is_baseline(self) -> bool:
        """Speed is counted against the best of eager and the modes of torch.compile."""
        return not self.is_kb and not self.freezes


CONTENDERS = {
    contender.name: contender
    for contender in [
        Contender("eager"),
        Contender("kb", "kb"),
        Contender("kb-frozen", "kb", freezes=True),
        Contender("kb-tuned", "kb", "max-autotune", freezes=True),
        Contender("default", "inductor"),
        Contender("reduce-overhead", "inductor", "reduce-overhead"),
        Contender("max-autotune", "inductor", "max-autotune"),
        Contender("frozen", "inductor", "reduce-overhead", freezes=True),
    ]
}
