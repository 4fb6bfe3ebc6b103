"""The command's process: its allocator, standard streams, signals and exit."""

from __future__ import annotations

import argparse
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TextIO

from isareg.events import JOB_DIRECTORY_PREFIX
from isareg.io.temporary import remove_before_exit

TERMINATION_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
# By importing module, what torch imports for compilation, quantization, training, storage and documentation.
# torch's import cycles depend on the order, so the list applies only to the release that it was tested with.
# torch.compile, torch.optim and torch.broadcast_shapes need the usual order, so isareg must not use them.
_DEFERRED_TORCH_RELEASE = "2.16."
_DEFERRED_IMPORTS = {
    "torch": {
        "torch._higher_order_ops",
        "torch._lobpcg",
        "torch._meta_registrations",
        "torch._native",
        "torch._tensor_docs",
        "torch.ao",
        "torch.distributed._meta_registrations",
        "torch.export",
        "torch.func",
        "torch.fx",
        "torch.fx.experimental.sym_node",
        "torch.masked",
        "torch.nn.intrinsic",
        "torch.nn.qat",
        "torch.nn.quantizable",
        "torch.nn.quantized",
        "torch.quantization",
    },
    "torch.hub": {"urllib.request"},
    "torch.nn": {"torch.nn.parallel"},
    "torch.serialization": {"tarfile"},
    "torch.utils": {"torch.utils.data"},
    # These would close a cycle when a deferred module is imported later, as `repr(tensor)` does.
    "torch._decomp.decompositions": {"torch._meta_registrations"},
    "torch.fx.passes.runtime_assert": {"torch.fx.experimental.proxy_tensor"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running from another program")
    group.add_argument(
        "--progress",
        choices=("bar", "json", "none"),
        default="bar",
        help="A bar when in a terminal (the default), JSON lines on standard output, or nothing.",
    )
    group.add_argument("--exit-with-stdin", action="store_true", help="Stop once standard input closes.")
    group.add_argument(
        "--job-folder",
        type=parse_job_directory,
        dest="job_directory",
        metavar="DIR",
        help=f"A directory named {JOB_DIRECTORY_PREFIX}* that is deleted if --exit-with-stdin stops the job.",
    )


def configure_process(args: argparse.Namespace) -> None:
    """Calls `configure_runtime`, and applies `args.exit_with_stdin`."""
    configure_runtime()
    if args.exit_with_stdin:
        stdin = detach_descriptor(0)
        threading.Thread(target=_abort_when_closed, args=(stdin, args.job_directory), daemon=True).start()


def configure_runtime() -> None:
    """Tunes the allocator, imports and thread pools, and installs the terminating signal handlers."""
    _configure_allocator()
    _defer_unused_imports()
    # By default torch's threads spin-wait, which slows a run manyfold while a core is busy.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the products of NumPy already run in thread pools
    # torch would scan every installed package for plugins, which add devices other than the CPU and CUDA.
    os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    for signal_number in TERMINATION_SIGNALS:
        # A signal that is ignored, as under nohup, stays ignored.
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, lambda number, _: abort(128 + number))


def claim_stderr() -> TextIO:
    """Returns a private standard error, and discards what the NIfTI, HDF5 and DICOM libraries print there."""
    return os.fdopen(detach_descriptor(2), "w", 1, sys.stderr.encoding, "backslashreplace")


def exit_now(status: int) -> NoReturn:
    """Exits without the interpreter's teardown, which is slow once torch is loaded."""
    with suppress(OSError):
        if sys.stdout is not None:
            sys.stdout.flush()
    os._exit(status)


def abort(status: int, job_directory: Path | None = None) -> NoReturn:
    """Deletes the temporary directories and `job_directory`, and exits with `status`, from any thread."""
    try:
        remove_before_exit(*filter(None, [job_directory]))
    finally:
        os._exit(status)


def trim_heap() -> None:
    """Returns to the system the free memory that `configure_runtime` makes glibc retain."""
    if malloc_trim := _get_glibc_function("malloc_trim"):
        malloc_trim(ctypes.c_size_t(0))


def parse_job_directory(text: str) -> Path:
    """Returns the path `text` as an absolute path, if it is named as a directory that `abort` may delete."""
    directory = Path(text).resolve()
    if not directory.name.startswith(JOB_DIRECTORY_PREFIX):
        raise argparse.ArgumentTypeError(f"its name must start with {JOB_DIRECTORY_PREFIX}")
    return directory


def detach_descriptor(descriptor: int) -> int:
    """Points `descriptor` at the null device, and returns a new one for what it pointed at.

    On Windows a pending read on descriptor 0 itself blocks every library that inspects it while loading.
    """
    original = os.dup(descriptor)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, descriptor)
    os.close(null)
    return original


def _configure_allocator() -> None:
    """glibc returns each large array to the system, and faulting the next one in takes a sixth of a run."""
    mallopt = _get_glibc_function("mallopt")
    if mallopt and mallopt(_M_MMAP_THRESHOLD, 256 << 20):
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_ARENA_MAX, 1)  # a thread's own arena would ignore both


def _defer_unused_imports() -> None:
    """Makes each import statement that names one of _DEFERRED_IMPORTS lazy (PEP 810)."""

    def is_deferred(importer: str | None, name: str, from_names: tuple[str, ...] | None) -> bool:
        version = vars(sys.modules["torch"]).get("__version__", "") if importer in _DEFERRED_IMPORTS else ""
        if not version.startswith(_DEFERRED_TORCH_RELEASE):
            return False
        modules = [name, *(f"{name}.{from_name}" for from_name in from_names or ())]
        return not _DEFERRED_IMPORTS[str(importer)].isdisjoint(modules)

    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(is_deferred)
        sys.set_lazy_imports("all")


def _get_glibc_function(name: str) -> Callable[..., int] | None:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None


def _abort_when_closed(stdin: int, job_directory: Path | None) -> None:
    with suppress(OSError):
        while os.read(stdin, 4096):
            pass
    abort(128 + signal.SIGTERM, job_directory)
