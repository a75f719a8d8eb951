"""What a broker with no key answers to other sites' pages."""

import pytest

from sockets import RefusedError

FOREIGN = [
    {"Origin": "https://shop.test"},
    {"Origin": "null"},
    {"Origin": "http://127.0.0.1.shop.test"},
    {"Host": "shop.test"},
    {"Host": "shop.test", "Origin": "http://shop.test"},
]


@pytest.mark.parametrize("headers", FOREIGN, ids=str)
def test_a_foreign_origin_or_host_is_refused_naming_the_flag(broker, topic, headers):
    answer = broker.admin("PUT", topic.path, headers=headers)
    assert answer.refusal() == 403
    assert "--allow-origin" in answer.reason()
    assert "Access-Control-Allow-Origin" not in answer.headers
    with pytest.raises(RefusedError, match=r"^403 .*--allow-origin"):
        broker.socket(f"/producer{topic.path}", headers)
    assert broker.refusal("GET", f"{topic.path}/stats") == 404


@pytest.mark.parametrize("origin", ["http://localhost:8000", "http://127.0.0.1:5173", "http://[::1]:3000"])
def test_a_page_from_loopback_is_let_in(broker, origin):
    answer = broker.admin("GET", "/tenants", headers={"Origin": origin})
    assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (200, origin)


def test_an_allowed_origin_is_matched_by_scheme_host_and_port(start_broker):
    broker = start_broker("--allow-origin", "https://shop.test")
    origins = ["https://shop.test", "http://shop.test", "https://shop.test:444", "https://www.shop.test"]
    assert [broker.admin("GET", "/tenants", headers={"Origin": it}).status for it in origins] == [200, 403, 403, 403]
