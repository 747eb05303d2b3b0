from tests.support.sites import large_host, write  # noqa: F401 (fixtures)
