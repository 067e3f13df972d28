"""Where a host turns a maintainer's wish into a draft, or into fleet records."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import structs

from agent_neo.identity.keys import Key
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.shelf import Documents, Published
from agent_neo.update.trust import COUNT_MAX, Trust
from agent_neo.update.verifier import NO_ROOT, judge
from agent_neo.update.vouching import day_of
from neoctl.fleet import Fleet, open_fleet
from neoctl.printing import say
from neoctl.releases.changes import TIMESTAMP_MS, Changes, first_root, founders_key
from neoctl.releases.draft_files import next_step, save_draft
from neoctl.releases.drafts import Draft, Terms
from neoctl.releases.signed import shelf_of, verdict_on
from neoctl.releases.signers import Signer, require_new
from neoctl.session import Session, catch_up, in_session


class Desk:
    def __init__(self, fleet: Fleet, key_file: Path | None, draft_file: Path | None, offline: bool) -> None:
        self.fleet = fleet
        self._draft_file, self._offline = draft_file, offline
        self._signer = Signer(key_file, fleet.folder, fleet.credentials.founder)
        self._shelf = shelf_of(fleet)
        self._judge()

    @property
    def trust(self) -> Trust:
        return self._changes.trust

    @property
    def has_root(self) -> bool:
        return self.trust.obstacle != NO_ROOT

    @property
    def changes(self) -> Changes:
        if not self.has_root:
            raise NeoError(NO_ROOT)
        return self._changes

    def maintainers(self) -> dict[str, str]:
        """DIDs by name. Before there is a root, the founder is the one maintainer."""
        if not self.has_root:
            return {self.fleet.owner.name: founders_key(self._founder()).did}
        return {each.name: each.did for team in self.changes.teams for each in team.maintainers}

    def make_first_root(self) -> None:
        if not self.has_root:
            founder = self._founder()
            root = first_root(founder, self.fleet.owner.name, self._changes.now_ms)
            with self.fleet.ledger.transaction() as transaction:
                transaction.append(founder, Published.of(root))
            self._judge()

    def enact(self, terms: Terms, done: str) -> None:
        """Writes a draft if one was asked for. Otherwise signs, publishes and says what is `done`."""
        if self._draft_file:
            save_draft(self._draft_file, Draft(terms))
            return say(f"Wrote {self._draft_file}. {next_step(Draft(terms), self._draft_file)}")
        if not terms.lone_signers:
            raise BadInput("This needs several signatures. Add --draft FILE, and pass that file round.")
        self.publish(Draft(terms).signed_by(self._signer.key_among(terms.lone_signers)))
        return say(done)

    def renew(self) -> None:
        """With a team and no draft, as far as one maintainer can."""
        changes = self.changes
        terms = changes.renewing()
        if self._draft_file or terms.lone_signers or not self.trust.listings:
            return self.enact(terms, f"Renewed until {day_of(terms.timestamp_expires_ms)}.")
        limit_ms = max(listing.renewable_until_ms for listing in self.trust.listings)
        team_needed = (
            f"Going past {day_of(limit_ms)} takes {terms.team.threshold} maintainers: "
            "run `neoctl release renew --draft FILE`."
        )
        if limit_ms <= max(changes.now_ms, self.trust.expires_ms):
            raise NeoError(team_needed)
        self._record(*changes.renewed_by(self._signer.key_among(terms.team.dids)))
        say(f"Renewed until {day_of(self.trust.expires_ms)}.")
        return say(team_needed) if limit_ms < changes.now_ms + TIMESTAMP_MS else None

    def publish(self, draft: Draft) -> None:
        """Records nothing that a node would refuse."""
        terms, documents, offer = draft.terms, draft.documents(), self._changes.offer
        if terms.notes.fleet != offer.founder:
            raise NeoError("That draft is for another fleet. Give that fleet's folder, with --fleet DIR.")
        if terms.timestamp_expires_ms <= self._changes.now_ms:
            raise NeoError(f"That draft expired on {day_of(terms.timestamp_expires_ms)}. Make a new one.")
        if _lists(self.trust, documents):
            return self._record()
        if terms.targets_version <= self.trust.floor.targets % COUNT_MAX:
            raise NeoError("Something else has been published since that draft was made. Make a new one.")
        with_draft = structs.replace(offer, by_others=[*offer.by_others, Published.of(documents)])
        if not _lists(judge(with_draft, self.trust), documents):
            raise NeoError(
                "Nodes would refuse that draft: it is damaged, or not signed by the maintainers whom this "
                "host knows. Compare it with `neoctl release maintainers`, and make a new one."
            )
        self._record(documents)
        if any(map(draft.lacking, terms.rivals)):
            say(
                "Too few of the rival team signed. Any node that follows their root will not follow this one."
            )
        return None

    def _record(self, *published: Documents) -> None:
        async def work(session: Session) -> None:
            for documents in published:
                await session.record(Published.of(documents))

        in_session(self.fleet, work, offline=self._offline)
        self._judge()

    def _founder(self) -> Key:
        if not self._signer.is_founder:
            raise NeoError(NO_ROOT)
        return self._signer.founder

    def _judge(self) -> None:
        offer = self._shelf.offer()
        self._changes = Changes(offer, verdict_on(self.fleet, offer), SystemClock().wall_ms())


def _lists(trust: Trust, documents: Documents) -> bool:
    return any(listing.targets == documents.targets for listing in trust.listings)


@contextmanager
def open_desk(
    folder: Path | None, offline: bool, key_file: Path | None = None, draft_file: Path | None = None
) -> Iterator[Desk]:
    if draft_file:
        require_new(draft_file)
        if key_file:
            raise BadInput(
                "A draft starts unsigned. Leave out --key, and sign it with `neoctl release cosign`."
            )
    with open_fleet(folder, offline=offline) as fleet:
        catch_up(fleet, offline=offline)
        yield Desk(fleet, key_file, draft_file, offline)
