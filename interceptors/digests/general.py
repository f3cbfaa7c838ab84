"""The general engine: what each line of any log is worth. It knows no tool's format."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace

from interceptors.digests import signals
from interceptors.digests.blocks import block_of
from interceptors.digests.evidence import LEAST_WORTH, Evidence, Group
from interceptors.digests.log import Log
from interceptors.digests.long_lines import LongLines
from interceptors.digests.problems import Problems
from interceptors.digests.roles import GRAVE, SUMMARIES, Role

_WORTH = {
    Role.ERROR: 10, Role.FAILURE: 10, Role.BAD_SUMMARY: 10, Role.TROUBLE: 5.5, Role.DETAIL: 4.5,
    Role.EXIT: 4, Role.WARNING: 3.5, Role.GOOD_SUMMARY: 2.5, Role.MENTION: 1.8,
}  # fmt: skip
_DULL = frozenset([Role.PASS, Role.NOISE, Role.BLANK, Role.FRAME, Role.CODE])
_HEADS = frozenset([Role.ERROR, Role.FAILURE, Role.TROUBLE, Role.WARNING])
_FIRST_OF_A_MESSAGE, _LAST_OF_A_MESSAGE = 9, 3
# A line that was said more often than this is routine, even if it is the last.
_ROUTINE = 8
_LEAD_UP_REACH = 600


def weigh(log: Log) -> Evidence:
    return _Engine(log).findings()


class _Engine:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._long_lines = LongLines(log.document)
        self._problems = Problems(log)
        self._failures = [
            index for index in self._problems.lines_with(Role.FAILURE) if log.weights[index] > 0.5
        ]
        self._passed = self._tests_passed()
        grave = len(
            {log.document.shapes[at] for at in self._problems.lines_with(*GRAVE) if log.weights[at] >= 1}
        )
        self._diagnosed = grave > 1 and (log.failed or bool(self._failures) or Role.BAD_SUMMARY in log.roles)
        """The log says in so many words what went wrong, so mere oddities don't matter."""
        document = log.document
        self._notable = (
            signals.asked_about(document) if self._diagnosed else signals.notable(document, self._may_be_rare)
        )
        self._typical: dict[int, Sequence[int]] = {}
        self.evidence = Evidence(
            focus=self._long_lines.focus,
            end=max(log.endings),
            notes=log.notes,
        )
        self._offer_reports()
        for ending in [*log.endings, *self._unexplained_summaries()]:
            self._offer_lead_up(ending)
        self._offer_notable()
        if not self._diagnosed:
            self._offer_typical()
        self.evidence.offer_all(log.landmarks)
        for index, worth in self._long_lines.worth.items():
            self.evidence.offer(index, worth * log.weights[index])

    def findings(self) -> Evidence:
        """A copy, since a cycle between the two would keep the whole text until the garbage collector ran."""
        return replace(self.evidence, groups=self._groups, block=self._block, repeats=self._repeats)

    def _may_be_rare(self, index: int) -> bool:
        return self._log.roles[index] not in _DULL and self._log.weights[index] > 0.5

    def _tests_passed(self) -> bool:
        log, document = self._log, self._log.document
        if log.failed or self._failures or Role.BAD_SUMMARY in log.roles:
            return False
        return any(
            "pass" in document.lowered[index] or document.bodies[index].startswith(("OK", "BUILD", "Job"))
            for index in self._problems.lines_with(Role.GOOD_SUMMARY)
        )

    def _offer_reports(self) -> None:
        log = self._log
        for lines in self._problems.by_message.values():
            weight = max(log.weights[index] for index in lines)
            lines = [index for index in lines if log.weights[index] == weight]
            role = log.roles[lines[0]]
            scale = self._scale(role, weight)
            if scale * _WORTH[role] < 0.5:
                continue
            chosen = lines[:_FIRST_OF_A_MESSAGE] + lines[-_LAST_OF_A_MESSAGE:]
            chosen += [index for index in lines[:200] if self._explains_failure(index)][:3]
            nearness = {index: self._nearness(index) for index in chosen}
            if role in SUMMARIES:
                nearness[lines[-1]] *= 1.2
            else:  # the first is where it began, and it stands for the rest
                favourite = min(chosen, key=lambda index: (not self._explains_failure(index), index))
                nearness[favourite] = max(nearness.values()) * (
                    1.05 if log.roles[favourite - 1] is role else 1.2
                )
            for index, near in nearness.items():
                worth = _WORTH[log.roles[index]] * near + 0.25 * self._notable.get(index, 0)
                self.evidence.offer(index, worth * scale)
        self._favour_the_first_of_each_kind()
        summaries = [index for index in self._problems.lines_with(*SUMMARIES) if log.weights[index] > 0.5]
        if not log.failed:
            self.evidence.offer_all(dict.fromkeys(summaries[-6:], 4.0))
        self.evidence.offer_all(dict.fromkeys(summaries[-1:], 7.0))

    def _favour_the_first_of_each_kind(self) -> None:
        """Later ones often only follow from it."""
        log, worth = self._log, self.evidence.worth
        for lines in self._problems.kinds:
            if (offered := [index for index in lines if index in worth]) and log.roles[lines[0]] in _HEADS:
                first = max(offered, key=lambda index: (log.weights[index], self._explains_failure(index)))
                worth[first] = 1.15 * max(worth[index] for index in offered)

    def _scale(self, role: Role, weight: float) -> float:
        if self._passed and role not in (Role.GOOD_SUMMARY, Role.WARNING):
            return 0.2 * weight  # what passing tests print on their way is no problem, however it is worded
        if role in GRAVE:
            return weight
        if role is Role.WARNING and not (self._log.failed or self._diagnosed):
            return 1.6 * weight**2  # with nothing graver to tell, these are the news
        return weight**2 * (0.6 if self._diagnosed and role in (Role.WARNING, Role.MENTION) else 1)

    def _nearness(self, index: int) -> float:
        """Reports count most just before the run stopped, and beside a test that failed."""
        distance = min((ending - index for ending in self._log.endings if ending >= index), default=math.inf)
        nearness = (0.6 if self._failures else 0.75) + 0.3 * math.exp(-distance / 80)
        return nearness + (0.25 if self._explains_failure(index) else 0)

    def _explains_failure(self, index: int) -> bool:
        at = bisect_left(self._failures, index - 40)
        return (
            at < len(self._failures) and self._failures[at] <= index + 12
        ) or index in self._log.explaining

    def _unexplained_summaries(self) -> list[int]:
        """If errors are counted and none is worded as one, they are in the lines before the count."""
        log = self._log
        if any(log.weights[index] > 0.5 for index in self._problems.lines_with(Role.ERROR, Role.FAILURE)):
            return []
        return self._problems.lines_with(Role.BAD_SUMMARY)[:2]

    def _offer_lead_up(self, ending: int) -> None:
        """A cause needs no alarming word. It is often just the last thing that was said."""
        log = self._log
        failed = log.failed or log.roles[ending] is Role.BAD_SUMMARY
        worth, decay = (9.0, 0.85 if self._diagnosed else 0.93) if failed else (6.5, 0.72)
        passed_over = 0
        for index in range(ending, max(ending - _LEAD_UP_REACH, -1), -1):
            if log.roles[index] is Role.BLANK:
                continue
            weight = min(log.weights[index] / log.weights[ending], 1)
            if index != ending and self._is_routine(index):
                # The last of a long list shows how far the run got. What came before the list still counts.
                passed_over += 1
                self.evidence.offer(
                    index, worth * weight * (0.2 if self._diagnosed else 0.6) ** min(passed_over, 9)
                )
                worth *= 0.96 if self._diagnosed or not failed else 0.997
            else:
                self.evidence.offer(index, worth * weight)
                worth *= 0.97 if log.roles[index] is Role.EXIT else decay
            if worth < 1:
                return

    def _is_routine(self, index: int) -> bool:
        role = self._log.roles[index]
        if index in self._problems:
            return len(self._problems.alike(index)) > _ROUTINE or (role is Role.WARNING and self._diagnosed)
        if role is Role.CODE and not self._diagnosed and self._log.document.bodies[index].startswith("+"):
            return False  # a traced script may say nothing but the command at which it stopped
        return role in _DULL or index in self._log.families or (role is Role.TITLE and self._diagnosed)

    def _offer_notable(self) -> None:
        log = self._log
        scale = 0.7 if log.failed else 0.4 if self._passed else 1
        for index, worth in self._notable.items():
            if worth < LEAST_WORTH:  # a word of the request may stand in every line
                continue
            dull = log.roles[index] in _DULL or log.roles[index] is Role.TITLE
            worth *= 0.3 if dull else 0.4 if index in log.families and (log.failed or self._passed) else 1
            self.evidence.offer(index, worth * scale * log.weights[index] ** 2)

    def _offer_typical(self) -> None:
        """One line for each large family shows what the bulk is, and what the odd lines differ from."""
        log = self._log
        families = {lines[0]: lines for lines in log.families.values()}.values()
        for lines in sorted(families, key=lambda lines: -len(lines))[:3]:
            if len(lines) > len(log.document) / 12:
                first = min(lines)
                self._typical[first] = lines
                self.evidence.offer(first, 2.2 * log.weights[first])

    def _groups(self, index: int) -> list[Group]:
        role = self._log.roles[index]
        if index not in self._problems:
            family = self._log.families.get(index)
            return [(self._log.document.shapes[index], 0.35), *([(family[0], 0.12)] if family else [])]
        groups = self._problems.groups(index)
        if role in (Role.WARNING, Role.MENTION):
            groups.append((role, 0.2))
        elif role is Role.EXIT:
            groups.append((role, 0.3))
        elif self._failures and role not in SUMMARIES and not self._explains_failure(index):
            groups.append(("apart from any failure", 0.2))  # likely printed by a test that passed
        return groups

    def _repeats(self, index: int) -> Sequence[int]:
        if index in self._problems and self._log.roles[index] in (*_HEADS, Role.MENTION):
            return self._problems.alike(index)
        return self._typical.get(index, ())

    def _block(self, index: int) -> Iterable[tuple[int, float]]:
        log = self._log
        role = log.roles[index]
        if role in _HEADS or (role is Role.BAD_SUMMARY and log.document.bodies[index].endswith(":")):
            return block_of(log, index, self._problems.family_size(index))
        if role is Role.DETAIL:
            return [(other, share * 0.6) for other, share in block_of(log, index)]
        if self._notable.get(index, 0) > 3 and index not in log.families:
            depth = log.document.indent(index)
            return [
                (other, share * (0.6 if log.document.indent(other) != depth else 0.2))
                for other, share in block_of(log, index)
                if other not in self._problems
            ]
        return ()
