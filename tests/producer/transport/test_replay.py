import pytest

from launchtree.producer.transport._replay import send_frames
from launchtree.producer.transport._sinks import DeliveryError
from launchtree.wire._events import Launch
from launchtree.wire._frames import Frame

FRAMES = [Frame(1, "job", 0, "source", seq, [Launch(1, seq, seq + 1, "l")]) for seq in range(50)]


def test_a_busy_service_is_waited_for_and_nothing_is_dropped(receiver, monkeypatch):
    monkeypatch.setattr("launchtree.producer.transport._sender.MAX_WAITING_FRAMES", 2)
    receiver.answer = lambda frame: (503 if receiver.requests % 10 == 0 else 202, b"")
    assert send_frames(iter(FRAMES), url=receiver.url + "/") == 50
    assert receiver.frames == FRAMES
    assert len(receiver.clients) == 1


def test_frames_travel_while_the_iterator_blocks_and_arrive_though_it_raises(receiver):
    def frames():
        yield FRAMES[0]
        receiver.wait_for(lambda: receiver.frames)
        yield from FRAMES[1:]
        raise KeyError

    with pytest.raises(KeyError):
        send_frames(frames(), url=receiver.url)
    assert receiver.frames == FRAMES


def test_a_refusal_ends_the_replay_with_its_reason_on_one_line(receiver):
    receiver.answer = lambda frame: (413, b"too\nlarge\x1b") if frame.seq == 3 else (204, b"")
    with pytest.raises(DeliveryError) as raised:
        send_frames(FRAMES, url=receiver.url)
    assert str(raised.value) == f"cannot send to {receiver.url}: HTTP 413: too large?"
    assert receiver.frames == FRAMES[:3]


@pytest.mark.parametrize(("address", "cause"), [("refusing_address", "refused"), ("mute_address", "timed out")])
def test_an_unreachable_service_is_named(request, monkeypatch, address, cause):
    monkeypatch.setattr("launchtree.producer.transport._sender.PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr("launchtree.producer.transport._sinks.TIMEOUT_SECONDS", 0.2)
    url = f"http://{request.getfixturevalue(address)}"
    with pytest.raises(DeliveryError, match=f"{url}: .*{cause}"):
        send_frames(FRAMES, url=url)


def test_in_real_time_each_outage_is_told_once_and_outlasted_with_few_frames_held(receiver, monkeypatch):
    monkeypatch.setattr("launchtree.producer.transport._sender.PATIENCE_SECONDS", 0)
    monkeypatch.setattr("launchtree.producer.transport._sender.MAX_WAITING_FRAMES", 2)
    receiver.answer = lambda frame: (503 if receiver.requests in (5, 6, 7, 30, 31) else 202, b"")
    told, held = [], []

    def frames():
        for frame in FRAMES:
            held.append(frame.seq - len(receiver.frames))
            yield frame

    assert send_frames(frames(), url=receiver.url, retrying=told.append) == 50
    assert (receiver.frames, max(held)) == (FRAMES, 2)
    assert told == [f"cannot send to {receiver.url}: HTTP 503: Service Unavailable; retrying for up to 10 minutes"] * 2


@pytest.mark.parametrize(
    ("accepted", "status", "lines"), [(0, 503, 0), (3, 401, 0), (3, 503, 1)], ids=["never", "refused", "for good"]
)
def test_in_real_time_it_still_gives_up(receiver, monkeypatch, accepted, status, lines):
    monkeypatch.setattr("launchtree.producer.transport._sender.PATIENCE_SECONDS", 0)
    monkeypatch.setattr("launchtree.producer.transport._sender.OUTAGE_SECONDS", 1)
    receiver.answer = lambda frame: (202 if frame.seq < accepted else status, b"")
    told = []
    with pytest.raises(DeliveryError, match=f"HTTP {status}"):
        send_frames(FRAMES, url=receiver.url, retrying=told.append)
    assert len(told) == lines


@pytest.mark.parametrize("url", ["127.0.0.1", "http://", "http://127.0.0.1:port", "http://[", ""])
def test_a_malformed_url_is_a_delivery_error(url):
    with pytest.raises(DeliveryError, match="cannot send to"):
        send_frames(FRAMES, url=url)
