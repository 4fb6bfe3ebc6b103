"""Motion correction of a 4D series."""

from isareg.cohort.motion.driver import MotionCorrection, correct_motion

__all__ = ["MotionCorrection", "correct_motion"]
