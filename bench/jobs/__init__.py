from bench.jobs import adapters, catalogue, gpu, interfaces, laws, start, training

SECTIONS = {
    "Random constructors": laws.jobs,
    "Other constructors": catalogue.jobs,
    "Objects, fills and dialects": interfaces.jobs,
    "Windows, against a whole array of as many elements": interfaces.window_jobs,
    "Adapters": adapters.jobs,
    "Layers and training steps": training.jobs,
    "A new process, up to its first parameter": start.jobs,
    "GPU": gpu.jobs,
}
