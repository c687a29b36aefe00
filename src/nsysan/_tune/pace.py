"""How long the runs of a search take, and how much time it has left."""

import time

_AIM_S = {False: 180, True: 420}  # by whether a run compiles


class OutOfBudget(Exception):
    pass


class Pace:
    def __init__(self, budget_s: float) -> None:
        self._began = time.monotonic()
        self.deadline = self._began + budget_s
        self.compiles = False
        #: Of the slowest run of `Trials.begin`, and of the latest profile.
        self.untouched_s = self.profile_s = 0.0
        self._longest_s = self._latest_s = 0.0

    def note(self, seconds: float, *, is_trial: bool) -> None:
        self._latest_s = seconds
        if is_trial:
            self._longest_s = max(self._longest_s, seconds)
        else:
            self.untouched_s = max(self.untouched_s, seconds)

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    @property
    def is_late(self) -> bool:
        """Whether one more run would leave too little for a last profile and the rehearsal."""
        # The rehearsal compiles anew, and a profile takes at least as long as two runs.
        profile_s = max(2 * self._latest_s, self.profile_s)
        return self._lacks(2 * self._longest_s + self.untouched_s + profile_s)

    @property
    def is_overdue(self) -> bool:
        """Whether one more run would leave too little for the rehearsal."""
        return self._lacks(2 * self._longest_s)

    def heed_budget(self, *, for_a_run: bool = False) -> None:
        if self.seconds_left <= for_a_run * min(self._latest_s, self.untouched_s):
            raise OutOfBudget

    def _lacks(self, needed: float) -> bool:
        return time.monotonic() + needed > min(self._began + _AIM_S[self.compiles], self.deadline)
