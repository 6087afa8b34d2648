#include "worker/tasks/member/channel.h"

#include <errno.h>
#include <sys/socket.h>

mu_status mu_frame_receive_part(int channel, uint8_t *out, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = recv(channel, out + done, size - done, MSG_WAITALL);
        if (count == 0 || (count < 0 && errno != EINTR))
            return MU_ERROR(MU_UNAVAILABLE, "the worker has hung up");
        done += (size_t)MU_MAX(count, 0);
    }
    return MU_OK;
}

mu_status mu_frame_receive_header(int channel, mu_frame_header *out) {
    uint8_t bytes[MU_FRAME_HEADER_BYTES];
    MU_TRY(mu_frame_receive_part(channel, bytes, sizeof bytes));
    *out = mu_frame_header_read(bytes);
    return MU_OK;
}

mu_status mu_frame_receive_body(int channel, mu_frame_header header, uint8_t **out) {
    MU_TRY(MU_NEW_ARRAY(*out, MU_MIN(header.size, SIZE_MAX - 1) + 1));
    return mu_frame_receive_part(channel, *out, header.size);
}

/* Both parts go in one write where they can, so that a small frame makes one message. */
mu_status mu_frame_send(int channel, mu_pb_frame_kind kind, const void *body, size_t size) {
    uint8_t header[MU_FRAME_HEADER_BYTES];
    mu_frame_header_write((mu_frame_header){kind, size}, header);
    struct iovec parts[] = {{header, sizeof header}, {(void *)body, size}};
    while (parts[0].iov_len + parts[1].iov_len > 0) {
        ssize_t count =
            sendmsg(channel, &(struct msghdr){.msg_iov = parts, .msg_iovlen = MU_COUNT(parts)},
                    MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            return MU_ERROR(MU_UNAVAILABLE, "the worker has hung up");
        for (size_t i = 0; count > 0 && i < MU_COUNT(parts); i++) {
            size_t gone = MU_MIN((size_t)count, parts[i].iov_len);
            parts[i] = (struct iovec){(uint8_t *)parts[i].iov_base + gone, parts[i].iov_len - gone};
            count -= (ssize_t)gone;
        }
    }
    return MU_OK;
}
