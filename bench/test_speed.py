import time
import timeit

import pytest

from bench.jobs import SECTIONS

ENTRIES = [
    pytest.param(section, job, who, id=f"{jobs.__module__.split('.')[-1]}: {job.name} by {who}")
    for section, jobs in SECTIONS.items()
    for job in jobs()
    for who in job.contestants
]


@pytest.mark.benchmark(max_time=0.5)
@pytest.mark.parametrize(("section", "job", "who"), ENTRIES)
def test_speed(benchmark, section, job, who):
    call = job.contestants[who]()
    benchmark.group = f"{section}: {job.name}"
    benchmark.extra_info.update(section=section, job=job.name, who=who)
    if job.returns:
        benchmark.extra_info.update(unit=job.returns, figure=benchmark.pedantic(call))
        return
    time.sleep(0.1)  # the last contestant's threads may still be spinning
    warm_up, start = [], time.monotonic()  # a virtual machine is slow to hand out memory that has lain idle
    while time.monotonic() - start < (1 if len(warm_up) < 15 else 0.3):
        warm_up.append(timeit.timeit(call, number=1))
    if min(warm_up) < 1e-3:
        benchmark(call)
    else:  # one slow call would leave the plugin's own calibration with too few rounds
        benchmark.pedantic(call, rounds=max(3, round(0.8 / min(warm_up))))
