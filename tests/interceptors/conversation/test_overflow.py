import pytest

from interceptors.conversation.overflow import blames_output_cap, is_overflow, stated_window


@pytest.mark.parametrize(
    ("said", "window"),
    [
        ("request (40000 tokens) exceeds the available context size (32768 tokens)", 32768),
        ('{"type":"exceed_context_size_error","n_prompt_tokens":40000,"n_ctx":32768}', 32768),
        ("This model's maximum context length is 32,768 tokens. However, you requested 40000.", 32768),
        ("Prompt too long: 40000 tokens exceeds max context window of 32768 tokens", 32768),
        ("prompt is too long: 40000 tokens > 32768 maximum", 32768),
        ("Cannot truncate prompt with n_keep (40000) >= n_ctx (32768)", 32768),
        ("Input length (40000 tokens) exceeds the maximum allowed length (32768 tokens)", 32768),
        ("input token count (40000) exceeds the maximum number of tokens allowed (32768)", 32768),
        ("Context size has been exceeded", None),
        ("Input does not fit in context length.", None),
        ("Prompt exceeds max length", None),
        ("Your input exceeds the context window of this model.", None),
        ("the input length exceeds the context length", None),
        ("Input is too long for requested model.", None),
    ],
)
def test_each_servers_overflow_is_recognised_with_the_window_that_it_states(said, window):
    assert (is_overflow(said), stated_window(said)) == (True, window)


@pytest.mark.parametrize(
    "said",
    [
        "a tool's name exceeds the maximum length of 64",
        "Invalid 'input[3].call_id': string too long. Expected a string with maximum length 64.",
        "Invalid 'tools': array too long. Expected an array with maximum length 128.",
        "messages.3.content.0.image.source.base64: image exceeds 5 MB maximum",
        "You exceeded your current quota.",
        "context canceled",
        "context deadline exceeded",
        "Failed to parse grammar",
    ],
)
def test_other_errors_are_no_overflow(said):
    assert not is_overflow(said)


@pytest.mark.parametrize(
    "said",
    [
        "max_tokens=65536 cannot be greater than max_model_len=max_total_tokens=32768.",
        "input length and `max_tokens` exceed context limit: 12 + 65536 > 32768",
        "max_tokens: 65536 > 32768, which is the maximum allowed number of output tokens",
        "`max_new_tokens` must be <= 32768. Given: 12 `inputs` tokens and 65536 `max_new_tokens`",
    ],
)
def test_a_cap_is_blamed_only_if_the_error_gives_that_very_number(said):
    assert [blames_output_cap(said, cap) for cap in (65536, 6553, None)] == [True, False, False]


def test_a_prompts_length_is_not_taken_for_the_window():
    assert stated_window("Prompt length of 40000 exceeds the maximum model length of 32768.") == 32768


@pytest.mark.parametrize("field", ["'input': ", '"input":', '\\"input\\": ', "input_value="])
def test_a_refusal_that_quotes_the_request_is_read_only_up_to_there(field):
    """Servers that validate with pydantic do, and a conversation may speak of anything."""
    said = f"[{{'msg': 'Field required', {field}{{'content': 'Is the context length of 512 too small?'}}}}]"
    assert (is_overflow(said), stated_window(said)) == (False, None)
