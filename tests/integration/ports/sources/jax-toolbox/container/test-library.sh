#!/bin/sh
echo "$BUILT on $WHEELKILN_GPUS GPUs"
