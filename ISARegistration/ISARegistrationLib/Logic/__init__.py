"""The operations that the panel and scripts call."""

from ISARegistrationLib.Logic.CohortLogic import CohortLogic
from ISARegistrationLib.Logic.PairLogic import PairLogic
from ISARegistrationLib.Logic.ResultLogic import ResultLogic


class Logic(PairLogic, ResultLogic, CohortLogic):
    """Most methods start a Job and return it. With `wait` they return at its end, or raise IsaregError.

    Example::

        job = ISARegistrationLogic().register(template, subject, wait=True, preset="fast")
        print(job.result.volume.GetName(), job.result.report.summary())
    """
