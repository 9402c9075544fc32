"""Handing runs to Temporal. The store hears first, so whatever Temporal misses is made up for later."""

from __future__ import annotations

import logging
import re
from datetime import timedelta

import anyio

from handrail._base.errors import ConfigurationError, HandrailError
from handrail._journal.ids import root_of
from handrail._journal.roster import ROSTER, enlist
from handrail_action_kernel import Store

try:
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.client import Client
    from temporalio.common import WorkflowIDConflictPolicy
    from temporalio.envconfig import ClientConfig
    from temporalio.service import RPCError, RPCStatusCode
except ImportError as missing:
    raise ConfigurationError(
        "A fleet needs Temporal's client. Install handrail-agent-core with its `temporal` extra."
    ) from missing

from handrail._fleet.workflow import RunWorkflow, queue_of

PATIENCE = timedelta(seconds=10)
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}")

log = logging.getLogger("handrail")


class Dispatcher:
    """Wakes the fleet's runs in one store, whichever agent they belong to."""

    def __init__(self, store: Store, address: str) -> None:
        if not store.is_shared:
            raise ConfigurationError(
                "A fleet cannot run on SQLite, which other machines cannot share. Give it a postgresql:// "
                "store (store=, --store or HANDRAIL_STORE). `handrail-gate copy FROM TO` moves a store over."
            )
        if not (isinstance(address, str) and _ADDRESS.fullmatch(address.strip())):
            raise ConfigurationError(
                "Temporal's address must be HOST:PORT, such as localhost:7233, with no scheme or password. "
                "TEMPORAL_TLS and TEMPORAL_API_KEY secure the connection."
            )
        self.store = store
        self.address = address.strip()
        self._client: Client | None = None

    async def connect(self) -> Client:
        """Return the connection. Namespace, TLS and API key come from Temporal's own settings."""
        if self._client is None:
            try:
                with anyio.fail_after(PATIENCE.total_seconds()):
                    self._client = await self._open()
            except (RPCError, RuntimeError, TimeoutError, ValueError) as error:
                raise HandrailError(
                    f"Temporal at {self.address} cannot be used. Check the address, the TEMPORAL_ variables "
                    f"and that the server is running. The cause: {str(error) or 'no answer came in time'}"
                ) from None
        return self._client

    async def _open(self) -> Client:
        config = ClientConfig.load_client_connect_config()
        config["target_host"] = self.address
        client = await Client.connect(**config)
        try:
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace)
            )
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise
        return client

    async def wake(self, run_id: str) -> None:
        """Have a worker look at a run now. A run that is not the fleet's, or is over, is left alone."""
        if entry := await self.store.get(ROSTER, root_of(run_id)):
            await self.submit(entry.key, entry.value["agent"], entry.user_id)

    async def submit(self, run_id: str, agent: str, user_id: str | None) -> None:
        await enlist(self.store, run_id, agent, user_id)
        await self.signal(run_id, agent)

    async def signal(self, run_id: str, agent: str) -> None:
        """Tell Temporal of a run that is due in the store."""
        try:
            await self.open_workflow(run_id, agent, signal="wake")
        except HandrailError as error:
            log.warning("Run %s is in the store, and will go on after a delay. %s", run_id, error)

    async def open_workflow(self, run_id: str, agent: str, *, signal: str | None = None) -> None:
        """Start a run's workflow, unless it has one."""
        client = await self.connect()
        try:
            await client.start_workflow(
                RunWorkflow.run,
                run_id,
                id=run_id,
                task_queue=queue_of(agent),
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal=signal,
                rpc_timeout=PATIENCE,
            )
        except RPCError as error:
            raise HandrailError(f"Temporal at {self.address} did not take the run: {error}") from None
