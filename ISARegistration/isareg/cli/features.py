"""Write the per-voxel ISA feature maps of one or more volumes."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from isareg.cli.arguments import add_device, add_model
from isareg.errors import IsaregError
from isareg.events import Finished, Listener, Progress

if TYPE_CHECKING:
    from isareg.api.feature_extraction import Features
    from isareg.featuremaps import FeatureMaps
    from isareg.io.atomic import Writer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("volumes", nargs="+", metavar="VOLUME", help="Their maps share scales and colours.")
    parser.add_argument(
        "--output-dir",
        metavar="DIR",
        help="Gets the model, and a directory of maps per volume.",
    )
    parser.add_argument("--archive", metavar="FILE.npz", help="All maps as NumPy arrays in one file.")
    parser.add_argument("--save-model", metavar="FILE.npz", help="The features that were used.")
    parser.add_argument(
        "--max-voxels", type=int, metavar="N", help="The most voxels of a map. Default: 4500000."
    )
    add_model(parser)
    add_device(parser)


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.api.feature_extraction import features
    from isareg.featuremaps import write_archive
    from isareg.io.atomic import check_outputs, write_outputs
    from isareg.io.models import MODEL_SUFFIXES, write_model
    from isareg.io.paths import require_readable

    if args.archive is None and args.output_dir is None:
        raise IsaregError("Name an output with --output-dir or --archive.")
    for volume in args.volumes:
        require_readable(volume)
    check_outputs([(args.archive, (".npz",)), (args.save_model, MODEL_SUFFIXES)], [*args.volumes, args.model])
    write_directory = None if args.output_dir is None else _create_directory_writer(args)
    result = features(
        *args.volumes,
        model=args.model,
        device=args.device,
        max_voxels=args.max_voxels,
        on_progress=lambda stage, fraction: notify(Progress(stage, fraction)),
    )
    notify(Progress("Writing", 0.9))
    directories = write_directory(result) if write_directory else []
    writers = {
        args.archive: partial(write_archive, result.maps),
        args.save_model: partial(write_model, result.model),
    }
    writers.pop(None, None)
    write_outputs(writers)
    return Finished("\n".join(f"Wrote {path}" for path in (*directories, *writers)), {"folders": directories})


def _create_directory_writer(args: argparse.Namespace) -> Callable[[Features], list[str]]:
    """Checks `args.output_dir`. Returns a function that writes into it and returns the subdirectories."""
    from isareg.featuremaps import MAP_NAMES, MODEL_FILE, get_map_path
    from isareg.io.manifest import OutputDirectory
    from isareg.io.models import write_model

    subdirectories = [
        f"{number}-{Path(volume).name.split('.')[0]}" for number, volume in enumerate(args.volumes, 1)
    ]
    map_files = {
        get_map_path(subdirectory, name).as_posix(): (index, name)
        for index, subdirectory in enumerate(subdirectories)
        for name in MAP_NAMES
    }
    output_directory = OutputDirectory(
        Path(args.output_dir),
        names=[*map_files] if args.model else [*map_files, MODEL_FILE],
        identity=["features", *map(os.path.realpath, args.volumes)],
        inputs=[*args.volumes, args.model],
    )

    def write_directory(result: Features) -> list[str]:
        writers: dict[str, Writer] = {
            file: partial(_write_map, result.maps[index], name) for file, (index, name) in map_files.items()
        }
        if not args.model:
            writers[MODEL_FILE] = partial(write_model, result.model)
        output_directory.write_files(writers)
        return [str(Path(args.output_dir, subdirectory)) for subdirectory in subdirectories]

    return write_directory


def _write_map(maps: FeatureMaps, name: str, path: Path) -> None:
    from isareg.io.images import write_volume

    write_volume(maps.image(name), path)
