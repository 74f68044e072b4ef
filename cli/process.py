"""Settings for a process that is nothing but a router. An embedded router leaves them alone."""

import resource


def raise_file_limit() -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most_files != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
