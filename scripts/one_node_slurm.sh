#!/usr/bin/env bash
# Runs a command with a Slurm of its own: one node on 127.0.0.1, gone when the command ends.
# Needs root and Debian's slurm-wlm and munge.
#
#     scripts/one_node_slurm.sh python scripts/check_slurm.py
set -euo pipefail
state=$(mktemp -d)
chmod 755 "$state"
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$state"' EXIT
export SLURM_CONF=$state/slurm.conf
host=$(hostname -s)

cat > "$SLURM_CONF" <<CONF
ClusterName=one
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=$host NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=$(free -m | awk '/Mem/ {print $2}')
PartitionName=all Nodes=ALL Default=YES State=UP
CONF

head -c 64 /dev/urandom > "$state/munge.key"
chmod 600 "$state/munge.key"
munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" 2> "$state/munge.log" &
sleep 1
slurmctld -D 2> "$state/slurmctld.log" &
slurmd -D 2> "$state/slurmd.log" &
for _ in $(seq 30); do
  [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ] && { "$@"; exit; }
  sleep 1
done
tail "$state"/*.log
exit 1
