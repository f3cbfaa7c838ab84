import pytest

from tests.support import long_task

pytestmark = pytest.mark.hermes


async def test_a_task_that_outgrows_the_window_goes_on_without_a_summary_and_forgets_no_failure(tmp_path):
    found = await long_task.run(tmp_path, with_toolweir=True)
    assert (found.summaries, found.overflows) == (0, 0)
    assert found.failures_shown == found.failures == 29
    assert found.first_read_is_shown
    assert long_task.WINDOW < found.prefill_tokens < 2 * long_task.WINDOW
