from bench.jobs import (
    adapters,
    catalogue,
    composition,
    deferred,
    flax_models,
    footprints,
    gpu,
    interfaces,
    kernels,
    laws,
    start,
    training,
)

TRAINING = "Layers and training steps"
SECTIONS = {
    "Random constructors": laws.jobs,
    "Other constructors": catalogue.jobs,
    "Objects, fills and dialects": interfaces.jobs,
    "Windows, against a whole array of as many elements": interfaces.window_jobs,
    "Laws by `map`, and complex ones": composition.jobs,
    "Compositions, against their parts": composition.jobs_against_parts,
    "PyTorch models with their own initialization": deferred.jobs,
    "Peak memory of those jobs, beyond the imports": footprints.model_memory_jobs,
    "Adapters": adapters.jobs,
    "Flax models": flax_models.jobs,
    "Kernels": kernels.jobs,
    TRAINING: training.jobs,
    "Peak memory of a training step, beyond the weights and the optimizer's state": footprints.memory_jobs,
    "The first training step, cache cold": footprints.first_step_jobs,
    "A new process, up to its first parameter": start.jobs,
    "GPU": gpu.jobs,
}
