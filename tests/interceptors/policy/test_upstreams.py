import pytest

from interceptors.policy.upstreams import Upstream


@pytest.mark.parametrize(
    ("base", "path", "url"),
    [
        ("http://h:1", "/v1/models", "http://h:1/v1/models"),
        ("http://h:1/v1/", "/v1/models", "http://h:1/v1/models"),
        ("http://h:1/v1", "/props", "http://h:1/props"),
        ("https://h/api/v1", "/v1/models", "https://h/api/v1/models"),
        ("https://h/lab", "/v1/models", "https://h/lab/v1/models"),
        ("https://h/v1beta/openai/", "/v1/models", "https://h/v1beta/openai/models"),
        ("https://h/api/paas/v4", "/v1/models", "https://h/api/paas/v4/models"),
        ("http://[::1]:1/v1?api-version=2", "/v1/models", "http://[::1]:1/v1/models?api-version=2"),
    ],
)
def test_a_base_url_works_as_it_did_in_the_client(base, path, url):
    assert Upstream.parse("u", base).url_for(path) == url


@pytest.mark.parametrize(
    "url",
    ["", "localhost:8080", "ftp://h", "http://", "http://h:port", "http://h/a b", "http://ann:hunter2@h"],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(ValueError, match="URL") as refusal:
        Upstream.parse("u", url)
    assert "hunter2" not in str(refusal.value)
