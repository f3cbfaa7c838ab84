"""The weights by which the general engine ranks the lines of a log, each with its reason.

There are four kinds:

- A **worth** runs from 0 to about 12. The error that stopped a run is 10, and a line under 1 is not shown.
- A **scale** multiplies a worth.
- A **share** is the part of a report's worth that a line of its context gets.
- A **decay** is how much a line loses for each line of its group that is shown already: the worth is divided
  by 1 + decay * shown.

The values were tuned on the corpora that docs/benchmarks.md names. Compare its figures after any change.
"""

from interceptors.digests.roles import LineRole

LEAST_WORTH = 1.0

# What a line is worth for its role. Lines that say what went wrong come first, and then those that say how.
WORTH_OF_ROLE = {
    LineRole.ERROR: 10.0,
    LineRole.FAILURE: 10.0,
    LineRole.BAD_SUMMARY: 10.0,
    LineRole.TROUBLE: 5.5,
    LineRole.DETAIL: 4.5,
    LineRole.EXIT: 4.0,
    LineRole.WARNING: 3.5,
    LineRole.GOOD_SUMMARY: 2.5,
    LineRole.MENTION: 1.8,
}
# The first two lines often name the program and what it was asked to do.
FIRST_LINE_WORTH, SECOND_LINE_WORTH = 2.5, 1.2
# The last summary is the verdict on the run. Where nothing failed, the few before it give the totals.
LAST_SUMMARY_WORTH, EARLIER_SUMMARY_WORTH, SUMMARIES_SHOWN = 7.0, 4.0, 6
# A report that is worth less than this can't be lifted to LEAST_WORTH by anything below, so it is skipped.
HOPELESS_WORTH = 0.5
# A handler gives set-up and clean-up a weight at or below this. What is said there is not the cause.
ASIDE_WEIGHT = 0.5

# Which of many reports with the same message are candidates: where the problem began, and where it ended.
FIRST_OF_A_MESSAGE, LAST_OF_A_MESSAGE = 9, 3
# A few more are candidates if they stand beside a failed test. Only the first so many are looked at.
EXPLAINING_OF_A_MESSAGE, SEARCHED_OF_A_MESSAGE = 3, 200
# One of them stands for the rest. It gains less if it merely continues a run of reports.
FAVOURITE_SCALE, CONTINUING_FAVOURITE_SCALE = 1.2, 1.05
# The first report of each kind is favoured again, since later ones often only follow from it.
FIRST_OF_A_KIND_SCALE = 1.15
# Being rare or asked about breaks ties between reports, and should do no more than that.
NOTABLE_REPORT_SCALE = 0.25

# What passing tests print on their way is no problem, however it is worded.
AMONG_PASSES_SCALE = 0.2
# With nothing graver to tell, warnings are the news. Beside a diagnosis they are a distraction.
ONLY_WARNINGS_SCALE, WARNING_BESIDE_ERRORS_SCALE = 1.6, 0.6

# A report far from the end starts at this scale. It is lower where failed tests say where to look.
FAR_SCALE, FAR_FROM_FAILURES_SCALE = 0.75, 0.6
# Just before the run stopped it gains this much, which fades over about so many lines.
NEAR_END_GAIN, NEAR_END_LINES = 0.3, 80
# It also gains beside a failed test. A runner prints the reason mostly below the test's name.
BESIDE_FAILURE_GAIN, LINES_AFTER_FAILURE, LINES_BEFORE_FAILURE = 0.25, 40, 12

# The lead-up is the last lines before the run stopped. A cause there needs no alarming word.
LEAD_UP_LINES = 600
FAILED_LEAD_UP_WORTH, CLEAN_LEAD_UP_WORTH = 9.0, 6.5
# Each line further back keeps this much of the worth. It reaches furthest where the log names no cause.
UNDIAGNOSED_LEAD_UP_SCALE, DIAGNOSED_LEAD_UP_SCALE, CLEAN_LEAD_UP_SCALE = 0.93, 0.85, 0.72
# "Exited with 1" says nothing of the cause, so passing it costs almost nothing.
PAST_EXIT_SCALE = 0.97
# A line that was said more often than this is routine, even if it is the last.
ROUTINE_COUNT = 8
# The last routine lines show how far the run got. Each one further back keeps this much, up to a limit.
ROUTINE_SCALE, DIAGNOSED_ROUTINE_SCALE, ROUTINE_STEPS = 0.6, 0.2, 9
# Passing a routine line costs little, and next to nothing while a cause is still sought behind a clean-up.
PAST_ROUTINE_SCALE, SEEKING_PAST_ROUTINE_SCALE = 0.96, 0.997
# Where summaries count errors but no line reads as one, the lead-ups of this many summaries are offered.
UNEXPLAINED_SUMMARIES = 2

# A notable line has rare words, an outlying number or words of the request. A known outcome matters more.
NOTABLE_IF_FAILED_SCALE, NOTABLE_IF_PASSED_SCALE = 0.7, 0.4
# The rare words of a test's name, a stack frame or one line of the bulk are only names.
NOTABLE_DULL_SCALE, NOTABLE_BULK_SCALE = 0.3, 0.4
# A line of words that no other has approaches this worth.
RARE_WORTH = 7.0
# A word is rare if at most one line in so many has it.
RARE_ONE_IN = 300
# Rarity means less once more lines than this have it, and less again where such lines stand close together.
RARE_CROWD, RARE_CROWD_POWER = 25, 0.35
RARE_NEIGHBOURHOOD, RARE_NEIGHBOURHOOD_POWER = 15, 0.3
# An outlying number is nearly as telling as a rare word, until there are more than a handful.
OUTLIER_WORTH, OUTLIER_CROWD, OUTLIER_CROWD_POWER = 6.0, 5, 0.6
# Each word of the request that only this line has is worth this. Together they stay below an error.
ASKED_WORTH, MOST_ASKED_WORTH = 4.0, 9.0
# A line that is notable in two ways gets the larger worth, and this much of the smaller.
SECOND_SIGNAL_SCALE = 0.4
# Deep inside a very long line, an error is worth less than on a line of its own, and a request's word less.
BURIED_ERROR_WORTH, BURIED_TERM_WORTH = 5.0, 2.0

# Among many like entries, the few of another kind are the news: the deletions among the changes.
# The like entries must be most of the text, and a kind is few if it is at most one in so many of the largest.
MINORITY_WORTH, BULK_SHARE, MINORITY_ONE_IN = 7.0, 0.6, 5
# Past this many such lines, they are one more part of the bulk.
MINORITY_CROWD, MINORITY_CROWD_POWER = 30, 0.5

# The bulk is families of more than this many like lines.
FAMILY_SIZE = 15
# One line of each of the largest families shows what the bulk is, if the family is one line in so many.
TYPICAL_WORTH, TYPICAL_FAMILIES, TYPICAL_ONE_IN = 2.2, 3, 12
# Where one line of every shape fits, each is shown before anything doubtful, and so is the end of a series.
EVERY_SHAPE_WORTH, END_OF_SERIES_WORTH = 5.0, 1.5

# Decays make problems take turns. The more two lines share, the more one takes from the other.
SAME_TEXT_DECAY, SAME_CONTEXT_DECAY = 4.0, 1.5
SAME_SHAPE_DECAY, SAME_FAMILY_DECAY = 0.35, 0.12
SAME_MESSAGE_DECAY, SAME_KIND_DECAY, SAME_OPENING_DECAY, SAME_FIRST_WORD_DECAY = 0.35, 0.25, 0.15, 0.1
# A problem with only a few places decays less, since they can all be listed and each needs mending.
FEW_PLACES, FEW_PLACES_SCALE = 12, 0.4
# Warnings, exits and reports far from any failed test are each one group, so they can't crowd out the cause.
WARNING_DECAY, EXIT_DECAY, APART_FROM_FAILURES_DECAY = 0.2, 0.3, 0.2

# Lines are ranked by worth / size ** SIZE_POWER, so a short line wins a tie but not a contest.
SIZE_POWER = 0.3
# A line's number and the gap marker that it may need, in characters.
LINE_OVERHEAD = 40
# A line that barely earned its place brings no context.
LEAST_WORTH_WITH_CONTEXT = 1.6

# How far a report's context reaches, in lines. Most tools explain below the report.
LINES_BELOW, LINES_ABOVE, LINES_TO_TITLE = 45, 12, 400
# The line that a report is indented under says what it is about. So does its title, unless that is far off.
PARENT_SHARE, TITLE_SHARE, FAR_TITLE_SHARE, NEAR_TITLE_LINES = 0.8, 0.7, 0.45, 60
# The first line below gets this. Later ones keep less of it, and less again if they are not indented.
BELOW_SHARE, INDENTED_SCALE, UNINDENTED_SCALE, UNINTRODUCED_SCALE = 0.75, 0.88, 0.75, 0.7
# One empty line may be layout. Two usually end the report.
ONE_BLANK_SCALE, MORE_BLANKS_SCALE = 0.9, 0.5
# Lines above are what was going on, and fade quickly.
ABOVE_SHARE, ABOVE_SCALE = 0.42, 0.72
# The line right above a trace, or a test that began and never ended, says what was being done.
ACTIVITY_SHARE = 0.7
# The next report belongs to this one if it is a failed test's reason, a cause, or the exit right after it.
REASON_SHARE, CAUSED_BY_SHARE, EXIT_SHARE, EXIT_LINES = 0.9, 0.6, 0.4, 4
# Quoted source can be read from the file, so it counts less, except for the line that the tool marked.
CODE_SCALE, MARKED_CODE_SCALE, LEAST_MARKED_CODE_SHARE = 0.5, 0.7, 0.42
# A location or an expected value is what a fix needs, and the changed line of a diff comes next.
LOCATION_GAIN, MOST_LOCATION_SHARE, CHANGE_GAIN = 0.3, 0.85, 0.15
# The project's own frames matter, nearest first. A library's matters only if it is the very first.
OWN_FRAME_SHARE, NEXT_FRAME_SCALE, LIBRARY_FRAME_SHARE = 0.75, 0.72, 0.3
# The same for the line on which Go names a frame's function, above the line with its place.
OWN_FUNCTION_SHARE, LIBRARY_FUNCTION_SHARE = 0.6, 0.4
# Outside Python, frames above an error end the error before it.
FOREIGN_FRAME_SCALE = 0.4
# A line of the bulk only happens to be near, if its family is so many times the size of the report's.
BULK_CONTEXT_SCALE, BULK_CONTEXT_RATIO = 0.15, 10
# A detail or a very notable line brings less context than a report, and least from its own level.
DETAIL_CONTEXT_SCALE = 0.6
NOTABLE_WORTH_WITH_CONTEXT, NESTED_CONTEXT_SCALE, LEVEL_CONTEXT_SCALE = 3.0, 0.6, 0.2
