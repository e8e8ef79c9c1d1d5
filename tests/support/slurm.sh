#!/usr/bin/env bash
# slurm.sh FOLDER COMMAND...: runs the command beside a one-node SLURM with one made-up GPU.
# Start it as root under `unshare --net --mount`, which keeps the daemons to this script.
set -euo pipefail
state=$1
shift

ip link set lo up
ip address add 127.0.0.2/8 dev lo
mkdir -p "$state"/{etc,spool}
mount -t tmpfs -o mode=755 none /run
mkdir /run/munge
mknod /run/gpu0 c 1 3
head -c 1024 /dev/urandom > /run/munge/key
chmod 400 /run/munge/key

echo "Name=gpu File=/run/gpu0" > "$state/etc/gres.conf"
cat > "$state/etc/slurm.conf" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
StateSaveLocation=$state/spool
SlurmdSpoolDir=$state/spool
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
JobCompType=jobcomp/filetxt
JobCompLoc=$state/jobs.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES State=UP
END
mount --bind "$state/etc" /etc/slurm

daemons=()
trap 'kill "${daemons[@]}"' EXIT
munged --foreground --force --key-file /run/munge/key --seed-file /run/munge/seed &> "$state/munged.log" &
daemons+=($!)
timeout 20 bash -c 'until munge --no-input &> /dev/null; do sleep 0.1; done'
for daemon in slurmctld slurmd; do
    "$daemon" -D &> /dev/null &
    daemons+=($!)
done
timeout 60 bash -c 'until [ "$(sinfo --noheader --format %t 2> /dev/null)" = idle ]; do sleep 0.5; done'

"$@"
scontrol --oneliner show jobs > "$state/jobs"
