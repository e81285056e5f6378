"""Installs and uninstalls the system service."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..core.atomic_write import write_atomically
from ..core.errors import InputError, OperationError
from . import monitor as monitors
from . import units
from .staging import StagedConfig, stage_config
from .units import CONFIG_DIRECTORY, UNIT_DIRECTORY, USER, Rig

FILESYSTEM_ROOT = Path("/")


def install_service(
    config: Path | None,
    rig: Rig,
    root: Path | None,
    *,
    start: bool,
    replace: bool,
    monitor: bool | None = None,
    port: int | None = None,
) -> Iterator[str]:
    """Install `config` as the service of `rig`, and yield a message for each step.

    With a `root`, only write files under that directory. `start` also starts the service now. `replace` allows
    replacing installed files that differ. `monitor` adds or removes the monitor on `port`; `None` keeps it as
    installed.
    """
    base = root or _get_live_root()
    installed_path = _rebase_path(base, rig.config_path)
    source = config or (installed_path if installed_path.exists() else Path("pilotd.toml"))
    if not config and not source.exists():
        raise InputError("Name a configuration, or write pilotd.toml with `pilotd init`.")
    staged = stage_config(source, rig)
    is_in_place = installed_path.exists() and installed_path.samefile(source)
    outdated = _list_outdated_files(staged, rig, base)
    if outdated and not (replace or is_in_place):
        raise InputError(
            f"{outdated[0]} differs from what {source} would install. Add --replace to set it aside "
            "as a backup, or name no configuration to keep what is installed."
        )

    monitor_unit, ports = monitors.MonitorService(rig), monitors.read_installed_ports(base)
    if port and monitor is False:
        raise InputError("--monitor-port and --no-monitor contradict each other. Keep one.")
    if monitor or port or (monitor is None and monitor_unit in ports):
        port = monitors.choose_port(monitor_unit, port, ports)

    directory = staged.recording_directory
    is_external = not directory.is_relative_to(rig.state_directory)
    files = units.render_shared_files() | (units.render_service_files(monitors.NAME) if port or ports else {})
    if is_external:
        files[rig.drop_in_path] = units.render_recordings_drop_in(directory)
    if port:
        files[monitor_unit.drop_in_path] = monitor_unit.render_drop_in(port, staged)
    if root is None:
        users = "".join(text for path, text in files.items() if path.parent == units.SYSUSERS_DIRECTORY)
        _run_command("systemd-sysusers", "-", stdin=users)
        _check_service_can_run()
    if is_external:
        _prepare_recording_directory(_rebase_path(base, directory), is_live=root is None)
        if port and root is None:
            _check_monitor_can_read(directory)
        yield f"Recordings go to {directory}"
    for path in outdated:
        backup = next(p for n in range(1, 10**6) if not (p := path.with_name(f"{path.name}.~{n}~")).exists())
        yield f"Kept the former {path.name} as {path.rename(backup)}"
    for path, content in staged.files.items():
        _write_file(_rebase_path(base, path), content, 0o640, group=None if root else USER)
    yield f"The configuration is {installed_path}"
    if monitor_unit in ports and not port:
        if root is None:
            _run_command("systemctl", "disable", "--now", monitor_unit.unit_name)
        _rebase_path(base, monitor_unit.drop_in_path).unlink()
        yield f"Removed {monitor_unit.unit_name}"
    _rebase_path(base, rig.drop_in_path).unlink(missing_ok=True)
    for path, text in files.items():
        _write_file(_rebase_path(base, path), text.encode(), 0o644)
    command_line = shlex.join(units.get_command())
    yield f"Wrote the units, the udev rules and the user {USER}; the service runs {command_line}"

    unit_names = [rig.unit_name, *([monitor_unit.unit_name] if port else [])]
    if root is None:
        yield from _activate_units(rig, unit_names, start)
    else:
        chown_command = f" && chown {USER}: {shlex.quote(str(directory))}" if is_external else ""
        yield f"On the target, run: systemd-sysusers && chgrp -R {USER} {CONFIG_DIRECTORY}{chown_command}"
        yield f"Then: systemctl enable --now {' '.join(unit_names)}"
    if port:
        yield f"For the running monitor's address, with its token: cat {monitor_unit.get_url_path(port)}"


def uninstall_service(rig: Rig | None, root: Path | None) -> Iterator[str]:
    """Remove `rig`, or with `None` all rigs and the shared files, and yield a message for each step.

    With a `root`, only change files under that directory. The user is kept, since it owns the recordings.
    """
    base = root or _get_live_root()
    if not _rebase_path(base, UNIT_DIRECTORY / "pilotd.service").exists():
        raise OperationError("The service is not installed.")
    if rig and not _rebase_path(base, rig.config_path).exists():
        raise InputError(f"There is no {rig.config_path}. Check the rig's name.")
    names = {path.stem for path in _rebase_path(base, CONFIG_DIRECTORY).glob("*.toml")}
    rigs = [rig] if rig else [Rig(), *(Rig(name) for name in sorted(names) if Rig.is_valid_name(name))]
    services = [unit for unit in monitors.read_installed_ports(base) if rig in (None, unit.rig)] + rigs
    unit_names = [service.unit_name for service in services]
    if root is None:
        _run_command("systemctl", "disable", "--now", *unit_names)
    shared = [] if rig else [*units.render_shared_files(), *units.render_service_files(monitors.NAME)]
    for path in [*(service.drop_in_path for service in services), *shared]:
        _rebase_path(base, path).unlink(missing_ok=True)
    if root is None:
        _reload_systemd_and_udev()
    yield f"Removed {' and '.join(unit_names) if rig else 'the units and the udev rules'}"
    yield f"Kept the recordings, {CONFIG_DIRECTORY} and the user {USER}"


def _rebase_path(base: Path, path: Path) -> Path:
    return base / path.relative_to(FILESYSTEM_ROOT)


def _get_live_root() -> Path:
    """Return `FILESYSTEM_ROOT`. Raise `OperationError` unless systemd is running and this process is root."""
    if not Path("/run/systemd/system").is_dir():
        remedy = "Use `pilotd run`, or --root to only write files."
        raise OperationError(f"systemd does not run this machine. {remedy}")
    if os.geteuid():
        command_line = shlex.join(units.get_command())
        raise OperationError(f"This needs root. Run it again as: sudo {command_line} service ...")
    return FILESYSTEM_ROOT


def _list_outdated_files(staged: StagedConfig, rig: Rig, base: Path) -> list[Path]:
    """Return the installed files that would change, and the client keys that would be revoked."""
    expected = {_rebase_path(base, path): content for path, content in staged.files.items()}
    client_keys = _rebase_path(base, rig.asset_directory).glob("keys/*/*.public")
    existing = {*filter(Path.exists, expected), *client_keys}
    return sorted(path for path in existing if path.read_bytes() != expected.get(path))


def _create_directory(directory: Path) -> None:
    """Create `directory` and its parents so that the service can traverse them, regardless of the umask."""
    if not directory.is_dir():
        _create_directory(directory.parent)
        directory.mkdir()
        directory.chmod(0o755)


def _write_file(path: Path, content: bytes, mode: int, group: str | None = None) -> None:
    _create_directory(path.parent)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        if group:
            shutil.chown(temporary_path, group=group)
        temporary_path.chmod(mode)


def _prepare_recording_directory(directory: Path, *, is_live: bool) -> None:
    """Create `directory` for the service. One that is not empty keeps its owner, and must be writable already."""
    _create_directory(directory)
    mount = units.format_bind_mount("BindPaths", directory)
    if not any(directory.iterdir()):
        directory.chmod(0o750)
        if is_live:
            shutil.chown(directory, USER, USER)
    elif is_live and _run_as_service(["test", "-w", str(directory)], mount):
        raise InputError(
            f"The service cannot write in {directory}, which is not empty. Choose a new "
            f"record.directory, or change its owner: sudo chown -R {USER}: {shlex.quote(str(directory))}"
        )


def _check_monitor_can_read(directory: Path) -> None:
    mount = units.format_bind_mount("BindReadOnlyPaths", directory)
    settings = f"User={monitors.USER}", f"Group={USER}", mount
    if _run_as_service(["test", "-r", str(directory), "-a", "-x", str(directory)], *settings):
        quoted_path = shlex.quote(str(directory))
        remedy = f"sudo chgrp {USER} {quoted_path} && sudo chmod g+rx {quoted_path}"
        raise InputError(f"The monitor cannot read {directory}. Open it to the group: {remedy}")


def _check_service_can_run() -> None:
    command = units.get_command()
    directories = units.list_installation_directories()
    if any(path.is_relative_to(temporary) for path in directories for temporary in ("/tmp", "/var/tmp")):
        error = "it depends on a temporary directory"
    else:
        error = _run_as_service([*command, "--version"], *units.list_home_mounts())
    if error:
        raise OperationError(
            f"The user {USER} cannot run {command[0]}: {error}. Install pilotd where every user can read it. "
            "In its source directory, run: sudo sh -c 'umask 022 && /usr/bin/python3 -m venv /opt/pilotd && "
            "/opt/pilotd/bin/pip install .' Then repeat this command with /opt/pilotd/bin/pilotd."
        )


def _run_as_service(command: list[str], *settings: str) -> str:
    """Run `command` with the service's user and mounts. Return its error message, or `""` if it succeeds."""
    # Waiting for a oneshot needs no D-Bus, unlike --wait and --pipe. Small systems lack it.
    with tempfile.NamedTemporaryFile("r", dir="/run", errors="replace") as errors:
        defaults = "Type=oneshot", f"User={USER}", "ProtectHome=tmpfs", f"StandardError=file:{errors.name}"
        options = ["--quiet", "--collect", *(f"--property={setting}" for setting in (*defaults, *settings))]
        result = subprocess.run(["systemd-run", *options, "--", *command], capture_output=True)
        last_line = errors.read().strip().rpartition("\n")[2]
    return (last_line or "it does not start") if result.returncode else ""


def _reload_systemd_and_udev() -> None:
    _run_command("systemctl", "daemon-reload")
    # Containers have no udev.
    if Path("/run/udev/control").exists():
        _run_command("udevadm", "control", "--reload")
        subsystems = "--subsystem-match=input", "--subsystem-match=usb-serial"
        _run_command("udevadm", "trigger", "--settle", *subsystems)


def _activate_units(rig: Rig, unit_names: list[str], start: bool) -> Iterator[str]:
    _reload_systemd_and_udev()
    _run_command("systemctl", "enable", *unit_names)
    if start:
        yield f"Starting {rig.unit_name}; a model's first start compiles its kernels"
    for name in unit_names:
        if not start:
            yield f"{name} starts at boot, or now with: sudo systemctl restart {name}"
            continue
        try:
            _run_command("systemctl", "restart", name)
        except OperationError:
            journal = _run_command("journalctl", f"--unit={name}", "--lines=8", "--output=cat")
            raise OperationError(f"{name} is installed, but did not start:\n{journal}") from None
        yield f"{name} is running, and starts at boot"
    user = os.environ.get("SUDO_USER", "$USER")
    yield f"To use it and read its recordings, run `sudo usermod -aG {USER} {user}` and log in again"
    yield f"Then try: pilotd status{f' --config {rig.config_path}' if rig.name else ''}"


def _run_command(*command: str, stdin: str = "") -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise OperationError(f"`{shlex.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout.strip()
