"""Keeps the topics on the broker's clock, so that no producer's decides what an erase covers."""

from aiokafka import errors

from stilltrue_resolver import Unavailable, Unusable

from ..kafka import topics
from ..kafka.aiokafka_compat.alter_configs import SetConfigRequest
from ..kafka.broker import KafkaBroker
from .service import WorkerService, log, retry


class BrokerTime(WorkerService):
    """Switches topics to broker time, at the start and as they are recreated or altered.

    A reply topic that is added later is switched once a result goes to it.
    """

    def __init__(self, kafka: KafkaBroker) -> None:
        super().__init__()
        self._kafka = kafka
        self._warned: set[str] = set()

    @WorkerService.timer(30)
    async def _check(self) -> None:
        replied_to, self._kafka.replied_to = self._kafka.replied_to, set()
        await retry("brokertime", lambda: self.enforce(replied_to))

    async def enforce(self, reply_topics: set[str] | None = None) -> None:
        """Switch each topic that needs it. Raises `Unusable` where Kafka does not allow that."""
        settings = self._kafka.settings
        configs = await topics.configs(settings, reply_topics)
        names = [name for name, config in configs.items() if not topics.has_broker_time(config)]
        if not names:
            return
        reply = await self._kafka.cluster.send(SetConfigRequest(names, *topics.BROKER_TIME))
        refused: dict[str, str] = {}
        for code, _, _, name in reply.resources:
            error = errors.for_code(code)
            if error.retriable:
                raise Unavailable(f"Kafka cannot alter {name} just now: {error.__name__}.")
            if code:
                refused[name] = error.__name__
            elif configs[name]:
                log.info("switched to broker time", topic=name)
        # Only workers write to a reply topic, and whoever made one must not be able to stop them.
        if required := [name for name in refused if not topics.is_reply_topic(settings, name)]:
            raise Unusable(self._advice(required, refused[required[0]]))
        if unwarned := sorted(refused.keys() - self._warned):
            self._warned.update(unwarned)
            log.warning("not on broker time", advice=self._advice(unwarned, refused[unwarned[0]]))

    def _advice(self, names: list[str], error: str) -> str:
        commands = "\n".join(topics.switch_command(self._kafka.settings, name) for name in names)
        return (
            f"Topics must have {'='.join(topics.BROKER_TIME)}, and Kafka did not let this worker "
            f"set it ({error}). It needs DescribeConfigs on them. Give it AlterConfigs too, or "
            f"have an administrator run:\n{commands}"
        )
