"""Estimate the error of a transform in millimetres, and list the worst regions."""

from __future__ import annotations

import argparse
from functools import partial

from isareg.cli import arguments
from isareg.events import Finished, Listener, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("template", metavar="TEMPLATE")
    parser.add_argument("subject", metavar="SUBJECT", help="The subject as it was before the registration.")
    arguments.add_transform(parser, "--transform", "From template points to subject points", required=True)
    parser.add_argument("--output", metavar="VOLUME", help="The estimated error, on the template's grid.")
    parser.add_argument("--mismatch", metavar="VOLUME", help="Where the features disagree, from 0 to 1.")
    for side in ("template", "subject"):
        parser.add_argument(f"--{side}-mask", metavar="VOLUME", help=f"Ignore the {side} where this is 0.")
    arguments.add_model(parser)
    arguments.add_device(parser)


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.api.uncertainty import read_registered_pair
    from isareg.io.atomic import check_outputs, write_outputs
    from isareg.io.images import VOLUME_SUFFIXES, check_formats, write_volume

    volumes, masks = (args.template, args.subject), (args.template_mask, args.subject_mask)
    paths = [args.output, args.mismatch]
    check_outputs([(path, VOLUME_SUFFIXES) for path in paths], [*volumes, *masks, args.transform, args.model])
    check_formats(args.template, paths)
    notify(Progress("Reading", 0.0))
    pair = read_registered_pair(volumes, args.transform, args.model, args.device, masks)
    images, regions = {}, []
    if args.output or not args.mismatch:
        notify(Progress("Estimating the error", 0.2))
        errors = pair.estimate_errors()
        regions = pair.list_error_regions(errors)
        if args.output:
            images[args.output] = pair.resample_to_template(errors)
    if args.mismatch:
        notify(Progress("Comparing the features", 0.6))
        images[args.mismatch] = pair.compute_mismatch()
    notify(Progress("Saving", 0.9))
    reference = pair.template.images[0]
    write_outputs({path: partial(write_volume, image, reference=reference) for path, image in images.items()})
    lines = [
        f"About {region.error_mm:.3g} mm at LPS {tuple(region.point.round(2).tolist())}, "
        f"in a region of radius {region.radius_mm:.3g} mm"
        for region in regions
    ]
    lines += [f"Saved {path}" for path in images]
    rows = [vars(region) | {"point": region.point.tolist()} for region in regions]
    return Finished("\n".join(lines), {"regions": rows})
