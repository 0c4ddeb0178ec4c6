import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

import aioucx
from aioucx import sync


def test_a_key_is_private_and_valid_from_yesterday_for_ten_years(run_command, tmp_path):
    path, umask = tmp_path / "my key.pem", os.umask(0)
    try:
        ran = run_command("keygen", str(path))
    finally:
        os.umask(umask)
    assert ran.returncode == 0 and f"export AIOUCX_KEY_FILE='{path}'" in ran.stdout
    assert path.stat().st_mode & 0o777 == 0o600
    certificate, now = x509.load_pem_x509_certificate(path.read_bytes()), datetime.now(UTC)
    assert timedelta(hours=24) <= now - certificate.not_valid_before_utc < timedelta(hours=25)
    assert (certificate.not_valid_after_utc - now).days == 3652


def test_a_key_lets_in_its_holders_and_not_those_of_the_next(run_command, tmp_path):
    for name in "ab":
        run_command("keygen", str(tmp_path / name))
    ours, other = (aioucx.Config(key_file=tmp_path / name) for name in "ab")
    with sync.listen(None, "127.0.0.1", config=ours) as listener:
        with sync.connect("127.0.0.1", listener.port, config=ours) as ep:
            assert ep.cipher and ep.authenticated
        with pytest.raises(aioucx.ConnectError, match="same valid key_file"):
            sync.connect("127.0.0.1", listener.port, config=other)


def test_nothing_is_overwritten_or_written_through_a_link(run_command, tmp_path):
    (tmp_path / "file").write_text("precious")
    (tmp_path / "link").symlink_to(tmp_path / "target")
    for name in "file", "link":
        ran = run_command("keygen", str(tmp_path / name))
        assert ran.returncode and "exists already" in " ".join(ran.stderr.split())
    assert (tmp_path / "file").read_text() == "precious" and not (tmp_path / "target").exists()


def test_a_missing_directory_is_named(run_command, tmp_path):
    ran = run_command("keygen", str(tmp_path / "none" / "key.pem"))
    assert ran.returncode and "No such file or directory" in " ".join(ran.stderr.split())


def test_no_other_command_loads_cryptography():
    code = "import aioucx.cli.app, sys; sys.exit('cryptography' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
