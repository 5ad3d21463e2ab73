"""Pushing to the Hugging Face Hub."""

import shutil
import tempfile
import warnings
from pathlib import Path, PurePosixPath

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.utils import validate_repo_id

from mdm_diffusers.bundled import DEFAULT_MODEL
from mdm_diffusers.files import PathLike
from mdm_diffusers.hub.cards import CARD_NAME, PREVIEW_NAME, Loader, point_at, write_style_card
from mdm_diffusers.hub.fetch import LOG_IN, hub_call
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, read_adapter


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


def push_style(
    folder: PathLike, repo_id: str, private: bool = True, token: str | None = None, commit_message: str | None = None
) -> str:
    """Publish a style's adapter, card and preview, and nothing else from its folder. Returns the repo's address.

    Args:
        folder: The style's folder. If it has no card, the repo gets a plain one.
        repo_id: USER/NAME, or NAME for your own account. The repo is made if need be.
        private: For a new repo. An existing one stays as it is.
        token: By default the login's.
        commit_message: For the one commit that holds all the files.
    """
    source = Path(folder).expanduser()
    if not (source / WEIGHT_NAME).is_file():
        raise FileNotFoundError(f"{source} has no {WEIGHT_NAME}. Name the folder of a trained style.")
    try:
        adapter, _ = read_adapter(source / WEIGHT_NAME)
    except ValueError as error:
        raise ValueError(f"Cannot push the adapter in {source}: {error}.") from None
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "style")
        draft.mkdir()
        for name in (WEIGHT_NAME, CARD_NAME, PREVIEW_NAME):
            if (source / name).is_file():
                shutil.copyfile(source / name, draft / name)
        if not (draft / CARD_NAME).exists():
            write_style_card(draft, adapter, model=adapter.base.get("name") or DEFAULT_MODEL, license="other", facts={})
        return upload(draft, repo_id, "load_lora_weights", private, token, commit_message or "Upload the style")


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
        repo = api.create_repo(repo_id, private=private is None or private, exist_ok=True)
        card = (draft / CARD_NAME).read_text(encoding="utf-8-sig", errors="replace")
        (draft / CARD_NAME).write_bytes(point_at(card, loader, repo.repo_id, subfolder).encode())
        files = [
            CommitOperationAdd(str(PurePosixPath(subfolder or "", *path.relative_to(draft).parts)), path)
            for path in sorted(draft.rglob("*"))
            if path.is_file()
        ]
        commit = api.create_commit(repo.repo_id, files, commit_message=message, create_pr=create_pr)
    return commit.pr_url or str(repo)


def _logged_in(repo_id: str, token: str | None) -> HfApi:
    try:
        validate_repo_id(repo_id or "")
    except ValueError:
        raise ValueError(f"{repo_id!r} is not a repo id. Write USER/NAME, in letters, digits, _, - and dots.") from None
    if not (token := token if isinstance(token, str) else get_token()):
        raise PermissionError(f"Pushing needs a Hugging Face login. {LOG_IN}.")
    return HfApi(token=token)
