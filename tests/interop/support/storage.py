"""Direct access to local disk and S3, bypassing lakebin and the engines."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4

import boto3

from .services import Minio


class Disk:
    def __init__(self, root: Path) -> None:
        root.mkdir()
        self.url = f"file://{root}"
        self.properties: dict[str, str] = {}

    @staticmethod
    def get_path(url: str) -> Path:
        # Iceberg locations are literal: `%23` in one is not an escape.
        return Path(url.removeprefix("file://"))

    def list_files(self, prefix: str) -> set[str]:
        entries = self.get_path(prefix).rglob("*")
        return {f"file://{path}" for path in entries if path.is_file()}

    def write(self, url: str, content: bytes) -> None:
        self.get_path(url).parent.mkdir(parents=True, exist_ok=True)
        self.get_path(url).write_bytes(content)

    def read(self, url: str) -> bytes:
        return self.get_path(url).read_bytes()

    def delete(self, urls: Iterable[str]) -> None:
        for url in urls:
            self.get_path(url).unlink()

    def destroy(self) -> None:
        shutil.rmtree(self.get_path(self.url))


class Bucket:
    def __init__(self, minio: Minio, **options: object) -> None:
        self.minio = minio
        self.name = f"lake-{uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.properties = {
            "s3.endpoint": minio.endpoint,
            "s3.region": minio.region,
            "s3.access-key-id": minio.access_key,
            "s3.secret-access-key": minio.secret_key,
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=minio.endpoint,
            region_name=minio.region,
            aws_access_key_id=minio.access_key,
            aws_secret_access_key=minio.secret_key,
        )
        self.client.create_bucket(Bucket=self.name, **options)

    def get_key(self, url: str) -> str:
        return url.removeprefix(f"{self.url}/")

    def list_files(self, prefix: str) -> set[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=self.get_key(f"{prefix}/")
        )
        entries = (item for page in pages for item in page.get("Contents", []))
        return {f"{self.url}/{item['Key']}" for item in entries}

    def write(self, url: str, content: bytes) -> None:
        self.client.put_object(Bucket=self.name, Key=self.get_key(url), Body=content)

    def read(self, url: str) -> bytes:
        response = self.client.get_object(Bucket=self.name, Key=self.get_key(url))
        return response["Body"].read()

    def delete(self, urls: Iterable[str]) -> None:
        """Sends one request for each of `urls`, in order."""
        for url in urls:
            self.client.delete_object(Bucket=self.name, Key=self.get_key(url))

    def destroy(self) -> None:
        self.delete(self.list_files(self.url))
        self.client.delete_bucket(Bucket=self.name)

    def set_versioning(self, status: str = "Enabled") -> "Bucket":
        self.client.put_bucket_versioning(
            Bucket=self.name, VersioningConfiguration={"Status": status}
        )
        return self

    def restrict_credentials(self, *actions: str) -> None:
        """Sets credentials in `properties` that allow only `actions` on this bucket."""
        resources = [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"]
        statement = {"Effect": "Allow", "Action": actions, "Resource": resources}
        credentials = boto3.client(
            "sts",
            endpoint_url=self.minio.endpoint,
            region_name=self.minio.region,
            aws_access_key_id=self.minio.access_key,
            aws_secret_access_key=self.minio.secret_key,
        ).assume_role(
            RoleArn="arn:aws:iam::123456789012:role/restricted",
            RoleSessionName="restricted",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
        )["Credentials"]
        self.properties = self.properties | {
            "s3.access-key-id": credentials["AccessKeyId"],
            "s3.secret-access-key": credentials["SecretAccessKey"],
            "s3.session-token": credentials["SessionToken"],
        }


Storage = Disk | Bucket
