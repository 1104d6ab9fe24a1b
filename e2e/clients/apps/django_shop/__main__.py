"""The shop on Django: python3 -m django_shop mysqlclient|pymysql"""

import os
import sys

import django
from django.conf import settings

if sys.argv[1] == "pymysql":
    import pymysql

    pymysql.install_as_MySQLdb()

settings.configure(
    INSTALLED_APPS=["django.contrib.contenttypes", "django_shop"],
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    USE_TZ=False,
    DATABASES={"default": {
        "ENGINE": "django.db.backends.mysql", "HOST": "127.0.0.1", "OPTIONS": {"charset": "utf8mb4"},
        **{key: os.environ["DB_" + key] for key in ("PORT", "NAME", "USER", "PASSWORD")},
    }},
)
django.setup()

from . import shop  # Models can be imported only after the setup.

shop.serve()
