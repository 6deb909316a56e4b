#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the machine that with-soft-roce starts. If it ends, the kernel panics and QEMU exits.
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /proc /host /changes /merged
mount -t devtmpfs dev /dev
mount -t proc proc /proc
while read -r module; do insmod "/modules/$module.ko"; done </modules/in-order

mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro host /host
mount -t tmpfs changes /changes
mkdir /changes/files /changes/scratch
mount -t overlay -o lowerdir=/host,upperdir=/changes/files,workdir=/changes/scratch merged /merged
mount -t proc proc /merged/proc
mount -t sysfs sys /merged/sys
mount -t devtmpfs dev /merged/dev
mkdir /dev/shm
mount -t tmpfs shm /merged/dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
cp /command /dev/command

# Both ends of the link are this machine's, so each sees packets that come from a local address.
echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
hostname localhost
ip link set lo up
ip link add type veth
for n in 0 1; do
  ip link set "veth$n" address "02:00:00:00:00:0$((n + 1))" mtu "${link_mtu:?}" up
  ip address add "192.0.2.$((n + 1))/24" dev "veth$n"
done
# shellcheck disable=SC3045 # BusyBox has it.
ulimit -l unlimited

# A serial port can be open only once, so /dev/stdout has to be a pipe.
mkfifo /out /err
cat /out >/dev/vport0p1 &
cat /err >/dev/vport0p2 &
setsid chroot /merged /bin/bash /dev/command </dev/null >/out 2>/err &
session=$!
status=0
wait "$session" || status=$?

# The pipes end once nothing that the command has left behind holds them open.
kill -KILL "-$session" 2>/dev/null || true
for n in $(seq 100); do
  pidof cat >/dev/null || break
  usleep 20000
done
echo "$status" >/dev/vport0p3
reboot -f
