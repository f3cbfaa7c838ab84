"""The general engine: what each line of any log is worth. It knows no tool's format."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from interceptors.digests import signals, weights
from interceptors.digests.blocks import block_of
from interceptors.digests.evidence import Evidence, Group
from interceptors.digests.log import Log
from interceptors.digests.long_lines import buried
from interceptors.digests.problems import Problems
from interceptors.digests.roles import GRAVE, SUMMARIES, LineRole

_DULL = frozenset([LineRole.PASS, LineRole.NOISE, LineRole.BLANK, LineRole.FRAME, LineRole.CODE])
_HEADS = frozenset([LineRole.ERROR, LineRole.FAILURE, LineRole.TROUBLE, LineRole.WARNING])


def weigh(log: Log) -> Evidence:
    return _Engine(log).weigh()


class _Engine:
    def __init__(self, log: Log) -> None:
        document = log.document
        self._log = log
        self._problems = Problems(log)
        self._failures = self._central(LineRole.FAILURE)
        went_wrong = log.failed or bool(self._failures or self._problems.lines_with(LineRole.BAD_SUMMARY))
        self._passed = not went_wrong and any(
            "pass" in document.lowered[index] or document.bodies[index].startswith(("OK", "BUILD", "Job"))
            for index in self._problems.lines_with(LineRole.GOOD_SUMMARY)
        )
        grave = {document.shapes[at] for at in self._problems.lines_with(*GRAVE) if log.weights[at] >= 1}
        self._diagnosed = went_wrong and len(grave) > 1
        """The log states what went wrong, so lines that are merely odd don't matter."""
        self._notable = (
            signals.asked_about(document) if self._diagnosed else signals.notable(document, self._may_be_rare)
        )
        minority = {} if self._diagnosed or self._passed else signals.minority(document)
        self._minority = {index: worth for index, worth in minority.items() if self._may_be_rare(index)}
        self._typical: dict[int, Sequence[int]] = {}
        self.evidence = Evidence(log.handler, end=max(log.endings), notes=log.notes)

    def weigh(self) -> Evidence:
        log = self._log
        self._offer_reports()
        for ending in [*log.endings, *self._unexplained_summaries()]:
            self._offer_lead_up(ending)
        self._offer_notable()
        if not self._diagnosed:
            self._offer_typical()
        self.evidence.offer_all(self._minority)
        self.evidence.offer_all(log.landmarks)
        for index, column, worth in buried(log.document):
            self.evidence.focus[index] = column
            self.evidence.offer(index, worth * log.weights[index])
        # A copy, since a cycle between the two would keep the whole text until the garbage collector ran.
        return replace(
            self.evidence, groups=self._groups, block=self._block, repeats=self._repeats, rest=self._rest
        )

    def _central(self, *roles: LineRole) -> list[int]:
        """The reports with these roles, less those in set-up and clean-up."""
        lines = self._problems.lines_with(*roles)
        return [index for index in lines if self._log.weights[index] > weights.ASIDE_WEIGHT]

    def _may_be_rare(self, index: int) -> bool:
        return self._log.roles[index] not in _DULL and self._log.weights[index] > weights.ASIDE_WEIGHT

    def _offer_reports(self) -> None:
        log = self._log
        for lines in self._problems.by_message.values():
            weight = max(log.weights[index] for index in lines)
            lines = [index for index in lines if log.weights[index] == weight]
            role = log.roles[lines[0]]
            scale = self._scale(role, weight)
            if scale * weights.WORTH_OF_ROLE[role] < weights.HOPELESS_WORTH:
                continue
            chosen = lines[: weights.FIRST_OF_A_MESSAGE] + lines[-weights.LAST_OF_A_MESSAGE :]
            explaining = list(filter(self._explains_failure, lines[: weights.SEARCHED_OF_A_MESSAGE]))
            chosen += explaining[: weights.EXPLAINING_OF_A_MESSAGE]
            nearness = {index: self._nearness(index) for index in chosen}
            if role in SUMMARIES:
                nearness[lines[-1]] *= weights.FAVOURITE_SCALE
            else:  # the first is where it began, and it stands for the rest
                favourite = min(chosen, key=lambda index: (not self._explains_failure(index), index))
                continues = log.roles[favourite - 1] is role
                favour = weights.CONTINUING_FAVOURITE_SCALE if continues else weights.FAVOURITE_SCALE
                nearness[favourite] = max(nearness.values()) * favour
            for index, near in nearness.items():
                worth = weights.WORTH_OF_ROLE[log.roles[index]] * near
                worth += weights.NOTABLE_REPORT_SCALE * self._notable.get(index, 0)
                self.evidence.offer(index, worth * scale)
        self._favour_the_first_of_each_kind()
        summaries = self._central(*SUMMARIES)
        if not log.failed:
            totals = summaries[-weights.SUMMARIES_SHOWN :]
            self.evidence.offer_all(dict.fromkeys(totals, weights.EARLIER_SUMMARY_WORTH))
        self.evidence.offer_all(dict.fromkeys(summaries[-1:], weights.LAST_SUMMARY_WORTH))

    def _favour_the_first_of_each_kind(self) -> None:
        log, worth = self._log, self.evidence.worth
        for lines in self._problems.by_kind.values():
            if (offered := [index for index in lines if index in worth]) and log.roles[lines[0]] in _HEADS:
                first = max(offered, key=lambda index: (log.weights[index], self._explains_failure(index)))
                worth[first] = weights.FIRST_OF_A_KIND_SCALE * max(worth[index] for index in offered)

    def _scale(self, role: LineRole, weight: float) -> float:
        if self._passed and role not in (LineRole.GOOD_SUMMARY, LineRole.WARNING):
            return weights.AMONG_PASSES_SCALE * weight
        if role in GRAVE:
            return weight
        if role is LineRole.WARNING and not (self._log.failed or self._diagnosed):
            return weights.ONLY_WARNINGS_SCALE * weight**2
        if self._diagnosed and role in (LineRole.WARNING, LineRole.MENTION):
            return weights.WARNING_BESIDE_ERRORS_SCALE * weight**2
        return weight**2

    def _nearness(self, index: int) -> float:
        """Reports count most just before the run stopped, and beside a test that failed."""
        distance = min((ending - index for ending in self._log.endings if ending >= index), default=math.inf)
        nearness = weights.FAR_FROM_FAILURES_SCALE if self._failures else weights.FAR_SCALE
        nearness += weights.NEAR_END_GAIN * math.exp(-distance / weights.NEAR_END_LINES)
        return nearness + (weights.BESIDE_FAILURE_GAIN if self._explains_failure(index) else 0)

    def _explains_failure(self, index: int) -> bool:
        at = bisect_left(self._failures, index - weights.LINES_AFTER_FAILURE)
        return (
            at < len(self._failures) and self._failures[at] <= index + weights.LINES_BEFORE_FAILURE
        ) or index in self._log.explaining

    def _unexplained_summaries(self) -> list[int]:
        """Where a summary counts errors but no line reads as one, the errors stand just before it."""
        if self._central(LineRole.ERROR, LineRole.FAILURE):
            return []
        return self._problems.lines_with(LineRole.BAD_SUMMARY)[: weights.UNEXPLAINED_SUMMARIES]

    def _offer_lead_up(self, ending: int) -> None:
        """Offers the last lines before `ending`. The cause is often there, even with no alarming word."""
        log = self._log
        failed = log.failed or log.roles[ending] is LineRole.BAD_SUMMARY
        worth, scale = weights.CLEAN_LEAD_UP_WORTH, weights.CLEAN_LEAD_UP_SCALE
        if failed:
            worth = weights.FAILED_LEAD_UP_WORTH
            scale = weights.DIAGNOSED_LEAD_UP_SCALE if self._diagnosed else weights.UNDIAGNOSED_LEAD_UP_SCALE
        routine_scale = weights.DIAGNOSED_ROUTINE_SCALE if self._diagnosed else weights.ROUTINE_SCALE
        seeking = failed and not self._diagnosed
        passed_over = 0
        for index in range(ending, max(ending - weights.LEAD_UP_LINES, -1), -1):
            if log.roles[index] is LineRole.BLANK:
                continue
            weight = min(log.weights[index] / log.weights[ending], 1)
            if index != ending and self._is_routine(index):
                # The last of a long list shows how far the run got. What came before the list still counts.
                passed_over = min(passed_over + 1, weights.ROUTINE_STEPS)
                self.evidence.offer(index, worth * weight * routine_scale**passed_over)
                worth *= weights.SEEKING_PAST_ROUTINE_SCALE if seeking else weights.PAST_ROUTINE_SCALE
            else:
                self.evidence.offer(index, worth * weight)
                worth *= weights.PAST_EXIT_SCALE if log.roles[index] is LineRole.EXIT else scale
            if worth < weights.LEAST_WORTH:
                return

    def _is_routine(self, index: int) -> bool:
        role = self._log.roles[index]
        if index in self._problems:
            often = len(self._problems.alike(index)) > weights.ROUTINE_COUNT
            return often or (role is LineRole.WARNING and self._diagnosed)
        if role is LineRole.CODE and not self._diagnosed and self._log.document.bodies[index].startswith("+"):
            return False  # a traced script may say nothing but the command at which it stopped
        return role in _DULL or index in self._log.families or (role is LineRole.TITLE and self._diagnosed)

    def _offer_notable(self) -> None:
        log = self._log
        scale = weights.NOTABLE_IF_PASSED_SCALE if self._passed else 1
        if log.failed:
            scale = weights.NOTABLE_IF_FAILED_SCALE
        for index, worth in self._notable.items():
            if worth < weights.LEAST_WORTH:  # a word of the request may stand in every line
                continue
            if log.roles[index] in _DULL or log.roles[index] is LineRole.TITLE:
                worth *= weights.NOTABLE_DULL_SCALE
            elif index in log.families and (log.failed or self._passed):
                worth *= weights.NOTABLE_BULK_SCALE
            self.evidence.offer(index, worth * scale * log.weights[index] ** 2)

    def _offer_typical(self) -> None:
        """One line for each large family shows what the bulk is, and what the odd lines differ from."""
        log = self._log
        families = {lines[0]: lines for lines in log.families.values()}.values()
        for lines in sorted(families, key=lambda lines: -len(lines))[: weights.TYPICAL_FAMILIES]:
            if len(lines) > len(log.document) / weights.TYPICAL_ONE_IN:
                first = min(lines)
                kinds = log.document.by_template.values()
                self._typical[first] = next((alike for alike in kinds if first in alike), ())
                self.evidence.offer(first, weights.TYPICAL_WORTH * log.weights[first])

    def _rest(self) -> Iterator[int]:
        """The lines that are no noise, with the rarer kinds first, and among those the later ones."""
        document = self._log.document
        if self._passed:
            return
        for lines in sorted(document.by_template.values(), key=lambda lines: (len(lines), -lines[-1])):
            only_counts = 4 * len({document.shapes[index] for index in lines[:40]}) <= len(lines[:40])
            if (self._diagnosed or only_counts) and len(lines) > weights.ROUTINE_COUNT:
                lines = lines[:1]  # The cause is known, or they only count something off, so one is enough.
            yield from filter(self._may_be_rare, lines)

    def _groups(self, index: int) -> list[Group]:
        role = self._log.roles[index]
        if index in self._minority and index not in self._problems:
            return []  # Each is news of its own, so they don't take turns.
        if index not in self._problems:
            family = self._log.families.get(index)
            shape = (self._log.document.shapes[index], weights.SAME_SHAPE_DECAY)
            return [shape, (family[0], weights.SAME_FAMILY_DECAY)] if family else [shape]
        groups = self._problems.groups(index)
        if role in (LineRole.WARNING, LineRole.MENTION):
            groups.append((role, weights.WARNING_DECAY))
        elif role is LineRole.EXIT:
            groups.append((role, weights.EXIT_DECAY))
        elif self._failures and role not in SUMMARIES and not self._explains_failure(index):
            groups.append(("apart from any failure", weights.APART_FROM_FAILURES_DECAY))
        return groups

    def _repeats(self, index: int) -> Sequence[int]:
        if index in self._problems and self._log.roles[index] in (*_HEADS, LineRole.MENTION):
            return self._problems.alike(index)
        return self._typical.get(index, ())

    def _block(self, index: int) -> Iterable[tuple[int, float]]:
        log = self._log
        role = log.roles[index]
        if role in _HEADS or (role is LineRole.BAD_SUMMARY and log.document.bodies[index].endswith(":")):
            return block_of(log, index, self._problems.family_size(index))
        if role is LineRole.DETAIL:
            return [(other, share * weights.DETAIL_CONTEXT_SCALE) for other, share in block_of(log, index)]
        if self._notable.get(index, 0) > weights.NOTABLE_WORTH_WITH_CONTEXT and index not in log.families:
            depth = log.document.indent(index)
            nested, level = weights.NESTED_CONTEXT_SCALE, weights.LEVEL_CONTEXT_SCALE
            return [
                (other, share * (nested if log.document.indent(other) != depth else level))
                for other, share in block_of(log, index)
                if other not in self._problems
            ]
        return ()
