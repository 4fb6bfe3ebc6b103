"""Times the Slicer panel on a pair, with a warm worker that has not cached the pair. Linux only.

SLICER_EXECUTABLE=... python Testing/Benchmarks/panel.py TEMPLATE SUBJECT [--quick] [--actions]

A warm registration is `isareg register TEMPLATE SUBJECT --transform=FILE` in such a worker. A result is
visible once a slice view has rendered its registered volume, and feature maps once it has rendered theirs.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

RUN_COUNT = 3
SAVED_RESULT_COUNT = 3
WARM_UP_SIDE_VOXELS = 40
POLL_INTERVAL_MILLISECONDS = 25
IDLE_SECONDS = 1  # before each action, for the worker to release its memory
WARM_REGISTRATION, FEATURES = "Warm registration", "Feature maps"
ALIGNMENT, REGISTER = "Register: final preview", "Register: result"


class Stopwatch:
    """Restarts the worker. `timings` holds each action's wall-clock, Slicer CPU and worker CPU seconds."""

    def __init__(self, app, paths):
        from ISARegistrationLib.Runtime.Job import Job

        self._app, self._start, self.timings = app, None, {}
        Job.cancelAll()
        small_paths = [str(app.directory / f"small-{index}.nrrd") for index in range(len(paths))]
        for path, small_path in zip(paths, small_paths, strict=True):
            image = sitk.ReadImage(path)
            factors = [max(length // WARM_UP_SIDE_VOXELS, 1) for length in image.GetSize()]
            sitk.WriteImage(sitk.BinShrink(image, factors), small_path)
        self._worker_pid = start_bare_registration(app, [*small_paths, "--preset=fast"], wait=True).worker.pid

    def measure_action(self, name, action, delay_seconds=IDLE_SECONDS):
        """Times `action` until no job runs and the pending events have been processed."""
        self._run_action(action, delay_seconds)
        self.timings[name] = self._get_elapsed_seconds()

    def measure_renders(self, action, view_name, conditions_by_name):
        """Times `action` until the first render of the view `view_name` at which each condition holds."""
        import slicer

        tags_by_window = {}

        def record_render(*_event):
            for name, is_shown in conditions_by_name.items():
                if name not in self.timings and is_shown():
                    self.timings[name] = self._get_elapsed_seconds()

        def observe_view():  # polled, as `action` may create the view
            if not tags_by_window and (widget := slicer.app.layoutManager().sliceWidget(view_name)):
                window = widget.sliceView().renderWindow()
                tags_by_window[window] = window.AddObserver("EndEvent", record_render)

        self._run_action(action, IDLE_SECONDS, observe_view)
        self._app.waitUntil(lambda: conditions_by_name.keys() <= self.timings.keys(), seconds=10)
        for window, tag in tags_by_window.items():
            window.RemoveObserver(tag)

    def _run_action(self, action, delay_seconds, on_poll=lambda: None):
        """Starts the clocks after `delay_seconds`, calls `action`, and runs the event loop while jobs run."""
        import qt

        from ISARegistrationLib.Runtime.Job import Job

        def poll():
            on_poll()
            if not Job.running:
                loop.quit()

        loop, timer = qt.QEventLoop(), qt.QTimer()
        timer.timeout.connect(poll)
        self._app.processEvents(delay_seconds)
        timer.start(POLL_INTERVAL_MILLISECONDS)
        self._start = self._read_clocks()
        action()
        while True:  # an update of the panel may start another job
            loop.exec()
            self._app.processEvents(0)
            if not Job.running:
                break
        timer.stop()

    def _get_elapsed_seconds(self):
        return (self._read_clocks() - self._start).tolist()

    def _read_clocks(self):
        stat_path = Path(f"/proc/{self._worker_pid}/stat")  # absent after Cancel
        ticks = stat_path.read_text().rpartition(")")[2].split()[11:13] if stat_path.exists() else [np.nan]
        worker_seconds = sum(map(float, ticks)) / os.sysconf("SC_CLK_TCK")
        return np.array([time.perf_counter(), time.process_time(), worker_seconds])


def start_bare_registration(app, arguments, wait=False):
    command = "register", *arguments, f"--transform={app.directory / 'transform.h5'}"
    return app.panel.logic.startJob(lambda job: job.run(*command), wait=wait)


def time_panel(app, paths, saves_scene, times_all_actions):
    """Returns the timings by action and, if `saves_scene`, the size of the saved scene in megabytes."""
    import slicer

    from ISARegistrationLib.Display import Views

    def is_result_shown():
        result = app.parameters.getResult()
        return result and app.getLayers()[1] is result.volume

    def is_alignment_shown():
        # The worker sends the final transform as a preview, and then saves its outputs.
        return is_result_shown() or (app.job and app.job.stage == "Saving")

    stopwatch, jobs = Stopwatch(app, paths), []
    stopwatch.measure_action(WARM_REGISTRATION, lambda: jobs.append(start_bare_registration(app, paths)))
    assert jobs[0].result, jobs[0].message
    timings, stopwatch = stopwatch.timings, Stopwatch(app, paths)
    for path in paths:
        slicer.util.loadVolume(path)
    conditions = {ALIGNMENT: is_alignment_shown, REGISTER: is_result_shown}
    stopwatch.measure_renders(app.revealWidget(app.panel.register.ui.registerButton).click, "Red", conditions)
    show_button = app.revealWidget(app.panel.features.ui.showButton)
    stopwatch.measure_renders(
        show_button.click, Views.SUBJECT, {FEATURES: lambda: app.getLayers(Views.SUBJECT)[1]}
    )
    if times_all_actions:
        time_probe(app, stopwatch)
    app.click(show_button)
    megabytes = measure_saved_scene(app) if saves_scene else None
    if times_all_actions:
        time_result_actions(app, stopwatch)
        time_correction(app, stopwatch)
    return timings | stopwatch.timings, megabytes


def measure_saved_scene(app):
    import slicer

    from ISARegistrationLib.Scene.Result import Result

    while len(Result.getAll()) < SAVED_RESULT_COUNT:
        app.register()
    path = app.directory / "scene.mrb"
    assert slicer.util.saveScene(str(path))
    return path.stat().st_size / 1e6


def select_text(combo_box, text):
    """Like `Driver.selectValue`, without its delays."""
    combo_box.currentIndex = combo_box.findText(text)
    combo_box.activated(combo_box.currentIndex)


def time_probe(app, stopwatch):
    from ISARegistrationLib.Scene import Geometry

    section = app.panel.features
    maps, mode_box = section.features.maps[0], section.ui.featureModeComboBox
    point = Geometry.convertRasLps(maps.grid.to_points(np.median(np.argwhere(maps.foreground), axis=0)))
    stopwatch.measure_action("One subspace", partial(select_text, mode_box, "One subspace"))
    stopwatch.measure_action("Next subspace", partial(setattr, section.ui.subspaceSlider, "value", 2))
    stopwatch.measure_action("Open the probe", partial(select_text, mode_box, "Probe"))
    stopwatch.measure_action(
        "Move the probe", partial(section.probe.point.SetNthControlPointPosition, 0, point)
    )


def time_result_actions(app, stopwatch):
    ui = app.panel.result.ui
    for text in (
        "Checkerboard",
        "Side by side",
        "Jacobian determinant",
        "Displacement",
        "Feature mismatch",
        "Fade",
    ):
        stopwatch.measure_action(
            f"View: {text}", partial(select_text, app.revealWidget(ui.viewComboBox), text)
        )
    for name, button in (
        ("Show the deformation", ui.deformationShownCheckBox),
        ("Hide the deformation", ui.deformationShownCheckBox),
        ("Add the inverse and the maps", ui.addOutputsButton),
        ("Measure the volume change", app.panel.volumeChange.ui.measureButton),
    ):
        stopwatch.measure_action(name, app.revealWidget(button).click)


def time_correction(app, stopwatch):
    from ISARegistrationLib.Scene import Geometry

    section, ui, parameters = app.panel.correct, app.panel.correct.ui, app.parameters
    for name in ("Show the worst region", "Next region"):
        stopwatch.measure_action(name, app.revealWidget(ui.nextRegionButton).click)
    stopwatch.measure_action("Open the guide views", ui.viewsButton.click)
    parameters.addMissingGuideLists()
    centre = Geometry.convertRasLps(Geometry.getWorldGrid(parameters.template).centre)

    def add_guide_point():
        parameters.templateGuidePoints.AddControlPoint(centre)
        app.panel.logic.requestGuiUpdate()

    stopwatch.measure_action("Propose a partner", add_guide_point)
    app.click(ui.acceptButton)
    stopwatch.measure_action("Refine", app.revealWidget(ui.refineButton).click)
    assert parameters.getResult().previousTransform, section.bar.ui.message.text
    app.startRegistration()
    stopwatch.measure_action("Cancel", app.panel.register.bar.ui.cancelButton.click, delay_seconds=0.3)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs=2, metavar="VOLUME", type=lambda text: str(Path(text).resolve()))
    parser.add_argument(
        "--quick", action="store_true", help=f"Run once, instead of the median of {RUN_COUNT}."
    )
    parser.add_argument(
        "--actions", action="store_true", help="Instead, time every action of the panel once."
    )
    args = parser.parse_args()
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from desktop import DesktopSlicer, startDisplay

    def run_slicer(saves_scene):
        with tempfile.TemporaryDirectory() as directory, startDisplay() as environment:
            slicer = DesktopSlicer(Path(directory), environment)
            try:
                return slicer.call(time_panel, args.paths, saves_scene, args.actions)
            finally:
                slicer.quit()

    timings, megabytes = run_slicer(saves_scene=not args.actions)
    if args.actions:
        print(f"{'Seconds':<32}{'Wall clock':>12}{'Slicer CPU':>12}{'Worker CPU':>12}")
        for name, values in timings.items():
            print(f"{name:<32}" + "".join(f"{value:12.2f}" for value in values))
        return
    runs = [timings, *(run_slicer(saves_scene=False)[0] for _ in range(0 if args.quick else RUN_COUNT - 1))]
    seconds = {name: statistics.median(run[name][0] for run in runs) for name in timings}
    warm = seconds[WARM_REGISTRATION]
    print(
        f"Click to visible result, beyond a warm registration of {warm:.2f} s: "
        f"{seconds[REGISTER] - warm:.2f} s (to the final preview: {seconds[ALIGNMENT] - warm:.2f} s)"
    )
    print(f"Feature maps after a registration: {seconds[FEATURES]:.2f} s")
    print(f"A saved scene with {SAVED_RESULT_COUNT} results: {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
