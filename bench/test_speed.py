import time

import pytest

from bench.jobs import SECTIONS

ENTRIES = [
    pytest.param(section, job.name, who, set_up, id=f"{jobs.__module__.split('.')[-1]}: {job.name} by {who}")
    for section, jobs in SECTIONS.items()
    for job in jobs()
    for who, set_up in job.contestants.items()
]


@pytest.mark.benchmark(max_time=0.5, min_rounds=3)
@pytest.mark.parametrize(("section", "job", "who", "set_up"), ENTRIES)
def test_speed(benchmark, section, job, who, set_up):
    call = set_up()
    time.sleep(0.1)  # the last contestant's threads may still be spinning
    warm = time.monotonic() + 0.3  # a virtual machine is slow to hand out memory that has lain idle
    while time.monotonic() < warm:
        call()
    benchmark.group = f"{section}: {job}"
    benchmark.extra_info.update(section=section, job=job, who=who)
    benchmark(call)
