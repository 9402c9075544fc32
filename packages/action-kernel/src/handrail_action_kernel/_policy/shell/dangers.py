"""The commands that destroy or reveal something, as data.

In a pattern, the first word is the program. The other words must follow in that order among its operands, and
the options may stand anywhere. ``|`` separates alternatives, ``*`` is a wildcard, and ``!`` means "without".
"""

from __future__ import annotations

DESTRUCTIVE = """
git push -f|--force|--force-with-lease|-d|--delete|--mirror|--prune
git push +*|:*
git reset --hard|--merge
git clean !-n|--dry-run
git checkout|switch -f|--force|--discard-changes
git restore !-S|--staged
git restore -W|--worktree
git branch -D
git branch -d|--delete -f|--force
git stash drop|clear
git reflog expire|delete
git filter-branch|filter-repo
git gc --prune
git update-ref -d
git rm -r|-f|--force !--cached
git worktree remove -f|--force
git config core.hooksPath *
git remote remove|rm|set-url
shred|wipefs|blkdiscard|fdisk|sfdisk|parted|mkswap|mkfs|truncate
dd of=*
diskutil erase*
shutdown|reboot|halt|poweroff|init|userdel|usermod|groupdel|passwd|chpasswd|su|doas|umount
mount -o
systemctl|service|launchctl stop|restart|disable|mask|kill|poweroff|reboot|unload
killall
pkill -9|-u
kill 1
kill -9 -1
kill -9 $()
crontab !-l
iptables|ip6tables -F|--flush|-X
ufw disable|reset
history -c
chmod|chown|chgrp -R|--recursive 777|0777|000|a+rwx|root*
chmod 777|0777|000
apt|apt-get|dnf|yum|brew remove|uninstall|purge|autoremove
conda env remove
npm uninstall -g|--global
tar --remove-files
ln -f /dev/null *
rsync --delete|--delete-after|--delete-before|--remove-source-files
docker|podman prune
docker|podman volume remove
docker|podman rm|rmi
docker|podman kill|stop $()
docker|podman|docker-compose down -v|--volumes|--rmi
kubectl|oc delete|drain
kubectl|oc replace --force
kubectl|oc scale --replicas=0
helm uninstall|delete|rollback
terraform|tofu|terragrunt|pulumi|cdk|vagrant destroy
terraform|tofu|terragrunt apply
terraform|tofu state rm|push
aws rm|rb|delete-*|terminate-*|deregister-*|purge-*|remove-*|schedule-key-deletion
aws sync --delete
gcloud|gsutil|az|doctl|bq|gh|glab|rclone|minikube delete|rm|rb|remove|purge
heroku|fly|flyctl|vercel|netlify|firebase|wrangler|serverless delete|*:delete|destroy|*:destroy|remove|*:reset
gh api DELETE
gh pr merge --admin
curl --request=DELETE|-X=DELETE
npm|pnpm|yarn unpublish|deprecate
cargo|gem yank
dropdb|dropuser
mysqladmin drop
pg_restore -c|--clean
redis-cli FLUSHALL|FLUSHDB|flushall|flushdb|DEL|del
prisma reset
prisma --force-reset|--accept-data-loss
supabase db reset
rails|rake db:drop|db:reset|db:purge|db:schema:load
php artisan migrate:fresh|migrate:reset|db:wipe
python|python3 *manage.py flush|reset_db
alembic downgrade base
Remove-Item -Recurse|-Force
Format-Volume|Clear-Disk|Stop-Computer
"""

REVEALING = """
gh auth token
gh auth status -t|--show-token
git credential|credential-* fill|get
aws get-secret-value|get-session-token|get-login-password|export-credentials|create-access-key
aws configure get
aws --with-decryption
gcloud print-access-token|print-identity-token
gcloud secrets access
az get-access-token
az secret|keys show|list|download
kubectl|oc get|describe secret|secrets|secret/*
kubectl|oc config view --raw|--flatten
vault read|get
op read|get
pass|gopass show
security find-generic-password|find-internet-password|dump-keychain|export
secret-tool lookup|search
gpg --export-secret-keys|--export-secret-subkeys|-d|--decrypt
sops -d|--decrypt
ansible-vault view|decrypt
heroku config|config:get|auth:token
doppler secrets
vercel env pull
npm token
npm config get *_auth*
terraform|tofu state pull
terraform|tofu output -json|-raw
history
rails credentials:show
ls *.ssh|*.ssh/|*.aws|*.aws/|*.gnupg
ps e|eww|auxe|auxeww
Get-ChildItem|gci|dir env:*|Env:*
"""

DATABASE_CLIENTS = frozenset(
    {
        "psql",
        "mysql",
        "mariadb",
        "sqlite3",
        "duckdb",
        "mongo",
        "mongosh",
        "clickhouse-client",
        "sqlcmd",
        "cqlsh",
    }
)
DESTRUCTIVE_QUERY = (
    r"(?i)\b(drop\s+\w|truncate\s|delete\s+from|update\s+\S+\s+set\s|dropDatabase|deleteMany)|\.drop\("
)

INTERPRETERS = frozenset({"python", "python3", "node", "ruby", "perl", "php", "iex"})
DESTRUCTIVE_CODE = r"rmtree\(|rmSync\(|rm_rf|unlink glob|(system|run|call|exec\w*)\(.{1,2}rm -rf"
REVEALING_CODE = (
    r"(^|(print|log|dumps|stringify|dict)\()(os\.environ|process\.env|os\.getenv)"
    r"(\)|$|[^)]{0,40}(SECRET|TOKEN|PASSW|_KEY))|['\"/]\.env['\"]"
)

DOWNLOADERS = frozenset({"curl", "wget", "base64", "iwr", "irm"})
"""What these print is code that nobody has read."""

PRINTERS = frozenset({"cat", "tac", "nl", "head", "tail", "less", "more", "bat", "Get-Content"})
COPIERS = frozenset({"cp", "mv", "ln", "install", "scp", "rsync"})
"""Their last operand is where the others go."""
CONSUMERS = frozenset(
    {"source", ".", "base64", "tar", "zip", "gzip", "curl", "wget", "http", "nc", "yq", "openssl", "sqlite3"}
    | {"vi", "vim", "nano", "code", "open", "dd"}
)
"""Other programs that take in the files which they are given."""
GIT_SHOWS = frozenset({"show", "diff", "log", "blame", "grep", "cat-file", "add"})

REMOVERS = frozenset({"rm", "unlink", "rimraf"})
CHANGERS = frozenset({"tee", "truncate", "shred", "chmod", "chown", "chgrp", "mv"} | REMOVERS)
"""These change each file that they are given."""

REBUILT = (
    *(
        "node_modules",
        "dist",
        "build",
        "out",
        "target",
        "coverage",
        "htmlcov",
        "tmp",
        "temp",
        "venv",
        "_build",
    ),
    *(".venv", ".tox", ".nox", ".next", ".nuxt", ".turbo", ".gradle", ".eggs", ".nyc_output", ".svelte-kit"),
    *("__pycache__", ".*cache", ".coverage", ".DS_Store", "package-lock.json", "*.egg-info", "*.tsbuildinfo"),
    *("*.pyc", "*.pyo", "*.o", "*.class", "*.log", "*.tmp", "*.bak", "*.orig", "*.rej", "*.swp", "*~"),
)
"""Names of what a build makes again, or nobody misses."""
DATA_FILES = (".db", ".sqlite", ".sqlite3", ".dump")
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
SECRET_PATHS = (
    r"/\.(bashrc|zshrc|zshenv|bash_profile)$|/etc/(shadow|gshadow|sudoers|ssh/|ssl/private)"
    r"|/proc/[^/]+/environ|/run/secrets/"
)
SECRET_VARIABLE = (
    r"(?i)secret|token|passw|credential|(^|_)(key|pass|pat|dsn)$|api_?key|_key_|(database|db)_url"
)
