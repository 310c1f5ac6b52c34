import pytest
from support import Job


@pytest.fixture
def job():
    jobs = []

    def make(size, **options):
        jobs.append(Job(size, **options))
        return jobs[-1]

    yield make
    for made in jobs:
        made.end()


@pytest.fixture(params=["shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def pair(job):
    """A group of two, at its sender and at its receiver."""
    return [context.group() for context in job(2).fill()]
