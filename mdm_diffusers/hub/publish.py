"""Pushing to the Hugging Face Hub."""

import re
import warnings
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from huggingface_hub import CommitOperationAdd, HfApi, get_session, get_token
from huggingface_hub.utils import validate_repo_id

from mdm_diffusers.hub.cards import CARD_NAME, Loader, point_at
from mdm_diffusers.hub.fetch import LOG_IN, hub_call
from mdm_diffusers.hub.licenses import hub_license


def check_can_push(repo_id: str, token: str | None = None) -> str:
    """Fail now, before long work, for a bad name or a missing or read-only login. Returns the id as USER/NAME."""
    api = _logged_in(repo_id, token)
    with hub_call(repo_id):
        user = api.whoami()
    if ((user.get("auth") or {}).get("accessToken") or {}).get("role") == "read":
        raise PermissionError(f"Your Hub token can only read. {LOG_IN}, with one that can write.")
    owner, _, name = repo_id.rpartition("/")
    if owner and owner.lower() not in [account["name"].lower() for account in (user, *user.get("orgs", ()))]:
        warnings.warn(f"You are {user['name']} on the Hub, so pushing to {owner} may be refused.", stacklevel=2)
    return f"{owner or user['name']}/{name}"


def upload(
    draft: Path,
    repo_id: str,
    loader: Loader,
    private: bool | None,
    token: str | None,
    message: str,
    create_pr: bool = False,
    subfolder: str | None = None,
) -> str:
    """Commit every file of a scratch folder, with its card's call of `loader` pointed at the repo."""
    api = _logged_in(repo_id, token)
    with hub_call(repo_id):
        card = _accepted(api, (draft / CARD_NAME).read_text(encoding="utf-8-sig", errors="replace"))
        repo = api.create_repo(repo_id, private=private is None or private, exist_ok=True)
        (draft / CARD_NAME).write_bytes(point_at(card, loader, repo.repo_id, subfolder).encode())
        files = [
            CommitOperationAdd(str(PurePosixPath(subfolder or "", *path.relative_to(draft).parts)), path)
            for path in sorted(draft.rglob("*"))
            if path.is_file()
        ]
        commit = api.create_commit(repo.repo_id, files, commit_message=message, create_pr=create_pr)
    return commit.pr_url or str(repo)


def _accepted(api: HfApi, card: str) -> str:
    """The card with its licence spelled as the Hub does. The Hub checks it now, so a refusal leaves no empty repo."""
    if stated := re.search(r"\A---\n(?:(?!---).*\n)*?license: *(\S.*)", card):
        with suppress(ValueError):  # the Hub may know licences that we do not
            card = card[: stated.start(1)] + hub_license(stated[1].strip("\"' ")) + card[stated.end(1) :]
    # Not `ModelCard.validate`, which in some versions sends the card to huggingface.co whatever the endpoint is.
    answer = get_session().post(
        f"{api.endpoint}/api/validate-yaml",
        json={"repoType": "model", "content": card},
        headers={"Accept": "text/plain"},
    )
    if answer.status_code == HTTPStatus.BAD_REQUEST:  # the commit reports any other failure
        cause = " ".join(answer.text.split())[:200]
        raise ValueError(f"The Hub refuses the metadata at the top of {CARD_NAME} ({cause}). Correct it.")
    return card


def _logged_in(repo_id: str, token: str | None) -> HfApi:
    try:
        validate_repo_id(repo_id or "")
    except ValueError:
        raise ValueError(f"{repo_id!r} is not a repo id. Write USER/NAME, in letters, digits, _, - and dots.") from None
    if not (token := token if isinstance(token, str) else get_token()):
        raise PermissionError(f"Pushing needs a Hugging Face login. {LOG_IN}.")
    return HfApi(token=token)
