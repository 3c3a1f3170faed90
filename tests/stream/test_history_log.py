import json

from launchtree.broker._connection import Connection
from launchtree.producer.transport._replay import send_frames
from tests.components import wait_until
from tests.core.making import collective, frame, ran
from tests.serving import Service, launchtree


def test_a_replica_that_is_stopped_writes_all_that_it_has_counted(kafka, prefix):
    where = ("--brokers", kafka.brokers, "--prefix", prefix)

    def listed():
        return json.loads(launchtree("report", *where, "--json").stdout)["jobs"]

    with Service(*where, "--partitions", 1) as service:
        for rank in range(3):
            send_frames(
                [frame(0, [*collective(0, 1), ran(1, 9, 20)], rank=rank)], connection=Connection(kafka.brokers, prefix)
            )
            wait_until(lambda rank=rank: service.total("launchtree_trees_total") == rank + 1)
            if rank == 0:
                wait_until(listed)  # Stage 2 lists a job, and a stop does not wait for it to read what stage 1 sent.
        assert service.stop() == 0
    assert [job["trees"] for job in listed()] == [3]
