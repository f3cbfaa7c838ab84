import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dashboards import generate
from tests.support.proxy import ROOT

pytestmark = pytest.mark.deploy


def type_check(dashboards):
    folder = Path(os.environ["GRAFANA_SCHEMA"])
    literals = "".join(f"export const d{n}: Dashboard = {text};\n" for n, text in enumerate(dashboards))
    (folder / "check.ts").write_text(f'import type {{ Dashboard }} from "@grafana/schema";\n{literals}')
    flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "check.ts"]
    return subprocess.run(
        [folder / "node_modules/.bin/tsc", *flags], cwd=folder, capture_output=True, text=True
    )


def test_the_dashboards_pass_grafanas_schema():
    # In TypeScript the one string enumeration that we use is not a plain string.
    dashboards = [
        path.read_text().replace(
            '"mode": "absolute"', '"mode": "absolute" as import("@grafana/schema").ThresholdsMode'
        )
        for path in generate.FOLDER.glob("*.json")
    ]
    checked = type_check(dashboards)
    assert (len(dashboards), checked.returncode) == (3, 0), checked.stdout
    assert "gridPoss" in type_check([dashboards[0].replace("gridPos", "gridPoss")]).stdout


def test_the_compose_file_is_valid_and_publishes_on_loopback_alone():
    command = [
        "docker-compose",
        "-f",
        ROOT / "deploy/compose.yaml",
        "--profile=replicas",
        "config",
        "--format=json",
    ]
    services = json.loads(subprocess.check_output(command))["services"].values()
    mounts = [
        each["source"]
        for service in services
        for each in service.get("volumes", [])
        if each["type"] == "bind"
    ]
    assert mounts
    assert all(Path(source).exists() for source in mounts)
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_the_kubernetes_manifests_pass_the_apis_schema(tmp_path):
    manifests = ROOT / "deploy/kubernetes/toolweir.yaml"
    (misspelt := tmp_path / "misspelt.yaml").write_text(
        manifests.read_text().replace("periodSeconds", "period")
    )
    right, wrong = (
        subprocess.run(["kubernetes-validate", "--strict", file], capture_output=True, text=True)
        for file in (manifests, misspelt)
    )
    assert (right.returncode, right.stdout.count(" passed "), wrong.returncode) == (0, 4, 1), right


def test_the_systemd_units_are_valid(tmp_path):
    for unit in (ROOT / "deploy/systemd").iterdir():
        text = unit.read_text().replace("/opt/toolweir/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text)
    checked = subprocess.run(
        ["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stderr
    assert "toolweir" not in checked.stderr
