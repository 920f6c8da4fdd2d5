"""The parts, most important first. A new figure is a function that calls `report`, and a line here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    """Parts run side by side, so two that use the same run need `after`."""

    name: str
    function: str  # imported in the part's own process, where a missing library costs only that part
    arguments: tuple[object, ...] = ()
    after: str | None = None  # a part that must have ended, if it runs at all


PARTS = (
    Part("tests", "benchmarks.gpu.tests:run"),  # these run while the next ones compile
    Part("stylegan-256", "benchmarks.gpu.stylegan:speed", (256,)),
    Part("stylegan-64", "benchmarks.gpu.stylegan:speed_and_start", (64,)),
    Part("portraits-stylegan", "benchmarks.gpu.portraits:default", ("stylegan", 2)),
    Part("portraits-latent", "benchmarks.gpu.portraits:latent_soon"),
    Part("portraits-diffusion", "benchmarks.gpu.portraits:pixels", after="portraits-latent"),
    Part("portraits-latent-long", "benchmarks.gpu.portraits:default", ("latent", 10), after="portraits-latent"),
    Part("portraits-published", "benchmarks.gpu.portraits:published", after="portraits-stylegan"),
    Part("latent-memory", "benchmarks.gpu.portraits:latent_memory"),
    Part("diffusion-speed", "benchmarks.gpu.diffusion:speed"),
    Part("tokeniser", "benchmarks.gpu.portraits:tokeniser", (False,)),
    Part("tokeniser-lpips", "benchmarks.gpu.portraits:tokeniser", (True,)),
    Part("inbetweening", "benchmarks.inbetweening:digits"),
    Part("rank", "benchmarks.pruning:junk"),
    Part("diffusion-sampling", "benchmarks.gpu.diffusion:sampling"),
    Part("inbetweening-latency", "benchmarks.inbetweening:latency"),
    Part("diffusion-memory", "benchmarks.gpu.diffusion:memory"),
    Part("stylegan-quality", "benchmarks.gpu.stylegan:quality"),
    Part("diffusion-quality", "benchmarks.gpu.diffusion:quality"),
    Part("rank-scale", "benchmarks.pruning:scale", after="rank"),
    Part("stylegan-512", "benchmarks.gpu.stylegan:speed", (512,)),
    Part("inbetweening-ganime", "benchmarks.inbetweening:ganime", after="inbetweening"),
    Part("pruning", "benchmarks.pruning:rounds"),
)
