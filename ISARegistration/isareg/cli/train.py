"""Learn reusable features from many volumes, or extend a model with more."""

from __future__ import annotations

import argparse
import time
from dataclasses import fields

from isareg.cli import arguments
from isareg.data.model import Architecture
from isareg.events import Finished, Listener, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cohort(parser, "images")
    parser.add_argument("--output", required=True, metavar="MODEL.npz", help="The model to write.")
    parser.add_argument("--extend", metavar="OLD.npz", help="Continue from this model, without its images.")
    parser.add_argument(
        "--new-contrast",
        action="store_true",
        help="With --extend: leave its features as they are, and add more for these images' contrast.",
    )
    arguments.add_device(parser)
    sizes = parser.add_argument_group("the network's sizes")
    for size in fields(Architecture):
        help_text = f"{size.metadata['help']} Default: {size.default}."
        sizes.add_argument(f"--{size.name.replace('_', '-')}", type=int, metavar="N", help=help_text)


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.cohort.training import train

    start_time = time.perf_counter()
    sizes = {
        size.name: value for size in fields(Architecture) if (value := getattr(args, size.name)) is not None
    }
    model = train(
        args.images,
        args.output,
        extend=args.extend,
        new_contrast=args.new_contrast,
        device=args.device,
        on_progress=lambda stage, fraction: notify(Progress(stage, fraction)),
        **sizes,
    )
    statistics = model.networks[-1].layer1.experience
    image_count, contrast_count = statistics.image_count if statistics else 0, len(model.networks)
    return Finished(
        f"Saved {args.output}: {contrast_count} contrast(s), learned from {image_count} image(s).",
        {"images": image_count, "contrasts": contrast_count, "seconds": time.perf_counter() - start_time},
    )
