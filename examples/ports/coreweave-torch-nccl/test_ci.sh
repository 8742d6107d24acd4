source ../helpers.sh
change

change matrix.yml
expect "image=4"
mentions "-nccl-cuda13.0.1-ubuntu24.04-nccl2.28.3-1-torch2.9.1-vision0.24.1-audio2.9.1"
change docs/notes.txt
expect ""
expect "image=4" --set image-name=trial --set image-tag-suffix=mine
mentions "team/trial:$(git rev-parse --short=7 HEAD)-nccl-cuda12.9.1-ubuntu22.04-nccl2.27.7-1-mine"
