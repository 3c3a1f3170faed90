import gzip
import json

import cramjam
import pytest

from launchtree.wire._encoding import encode_compact, encode_readable
from launchtree.wire._limits import MAX_FRAME_BYTES
from tests.components import wait_until
from tests.core.making import collective, frame, ran
from tests.serving import Service, launchtree

EVENTS = [*collective(0, 1), ran(1, 10, 20)]


@pytest.fixture(scope="module")
def service():
    with Service() as running:
        yield running


def test_frames_are_taken_in_either_encoding_whatever_the_content_type(service):
    bodies = [
        (encode_compact(frame(0, EVENTS, job="posted")), {}),
        (encode_readable(frame(1, EVENTS, job="posted")), {"Content-Type": "application/x-www-form-urlencoded"}),
        (gzip.compress(encode_readable(frame(2, EVENTS, job="posted"))), {"Content-Encoding": "gzip"}),
    ]
    assert [service.request("/v1/frames", *body)[0] for body in bodies] == [200] * 3
    assert service.total("launchtree_trees_total", training_job="posted") == 3


def test_a_bad_frame_is_refused_with_its_cause_and_counted(service):
    status, cause = service.request("/v1/frames", b'{"version": 1, "job": "j"}')
    assert (status, "rank" in cause) == (400, True)
    assert service.total("launchtree_dropped_total", reason="bad_frame") == 1
    assert service.status("/healthz") == 200


@pytest.mark.parametrize(
    ("encoding", "codec"),
    [("gzip", "gzip"), ("deflate", "zlib"), ("deflate", "deflate"), ("zstd", "zstd"), ("br", "brotli")],
)
def test_a_compressed_body_is_limited_by_its_size_when_unpacked(service, encoding, codec):
    def post(body, cut=None):
        packed = bytes(getattr(cramjam, codec).compress(body, level=1))
        return service.request("/v1/frames", packed[:cut], {"Content-Encoding": encoding})[0]

    largest = encode_readable(frame(0, EVENTS, job=codec)).ljust(MAX_FRAME_BYTES)
    assert (post(largest + b" "), post(largest, cut=-20), post(largest)) == (413, 400, 200)
    assert service.total("launchtree_trees_total", training_job=codec) == 1


def test_a_jobs_name_stays_text_in_labels(service):
    name = 'a"b\\c\nd{}<e>\x1b[31m 训练'
    service.request("/v1/frames", encode_compact(frame(0, EVENTS, job=name)))
    assert service.total("launchtree_trees_total", training_job=name) == 1


def test_jobs_are_listed_by_attempt_and_can_be_narrowed():
    with Service() as service:
        for job, fault in (("a", "signal:1:restart=5"), ("b", "cancel")):
            launchtree("simulate", "--ranks", 2, "--steps", 2, "--job", job, "--fault", fault, "--url", service.url)

        def listed(query=""):
            return [(row["job"], row["state"]) for row in json.loads(service.request(f"/v1/jobs{query}")[1])]

        wait_until(lambda: listed() == [("a", "failed"), ("a", "finished"), ("b", "cancelled")])
        assert (listed("?job=b"), listed("?job=c")) == ([("b", "cancelled")], [])
        wait_until(lambda: service.total("launchtree_job_restarts_total") == 1)
        assert service.total("launchtree_job_state", training_job="b", state="cancelled") == 1
        assert "cancelled" in launchtree("status", "--url", service.url).stdout
