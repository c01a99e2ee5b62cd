/* Gives a veth what it lacks: an RSS table over queues 0 and 1, and eight places for flow rules, of
 * which an operator's takes the last, to feed queue 2. The rules outlast the process in the file
 * $_WEFT_CARD, and are listed in $_WEFT_CARD.txt. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PLACES = 8, TABLE = 16 };

static struct ethtool_rx_flow_spec *rules;

static void list(void) {
    char path[4096], address[INET6_ADDRSTRLEN];
    snprintf(path, sizeof path, "%s.txt", getenv("_WEFT_CARD"));
    FILE *file = fopen(path, "w");
    for (struct ethtool_rx_flow_spec *it = rules; it < rules + PLACES; it++) {
        struct ethtool_tcpip4_spec *v4 = &it->h_u.udp_ip4_spec, *mask4 = &it->m_u.udp_ip4_spec;
        struct ethtool_tcpip6_spec *v6 = &it->h_u.udp_ip6_spec, *mask6 = &it->m_u.udp_ip6_spec;
        if (it->flow_type == UDP_V4_FLOW)
            fprintf(file, "%s %d", inet_ntop(AF_INET, &v4->ip4dst, address, sizeof address),
                    ntohs(v4->pdst & mask4->pdst & mask4->ip4dst & ~mask4->psrc & ~mask4->ip4src));
        else if (it->flow_type == UDP_V6_FLOW)
            fprintf(file, "%s %d", inet_ntop(AF_INET6, v6->ip6dst, address, sizeof address),
                    ntohs(v6->pdst & mask6->pdst & mask6->ip6dst[3] & ~mask6->psrc));
        else if (it->flow_type)
            fprintf(file, "other");
        if (it->flow_type)
            fprintf(file, " to %llu\n", it->ring_cookie);
    }
    fclose(file);
}

__attribute__((constructor)) static void plug_in(void) {
    int fd = open(getenv("_WEFT_CARD"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int is_new = lseek(fd, 0, SEEK_END) == 0;
    if (ftruncate(fd, PLACES * sizeof *rules))
        abort();
    rules = mmap(NULL, PLACES * sizeof *rules, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (is_new)
        rules[PLACES - 1] = (struct ethtool_rx_flow_spec){.flow_type = TCP_V4_FLOW, .ring_cookie = 2};
}

static int classify(struct ethtool_rxnfc *request) {
    unsigned place = request->fs.location, count = 0;
    if (request->cmd == ETHTOOL_GRXCLSRLCNT || request->cmd == ETHTOOL_GRXCLSRLALL) {
        for (unsigned i = 0; i < PLACES; i++) {
            if (rules[i].flow_type && request->cmd == ETHTOOL_GRXCLSRLALL)
                request->rule_locs[count] = i;
            count += rules[i].flow_type != 0;
        }
        request->rule_cnt = count;
        request->data = PLACES;
        return 0;
    }
    if (place >= PLACES)
        return errno = EINVAL, -1;
    if (request->cmd == ETHTOOL_GRXCLSRULE) {
        request->fs = rules[place];
        request->fs.flow_type |= FLOW_EXT; /* as ixgbe does */
        return 0;
    }
    rules[place] = request->fs;
    if (request->cmd == ETHTOOL_SRXCLSRLDEL)
        rules[place].flow_type = 0;
    list();
    return 0;
}

int ioctl(int fd, unsigned long code, struct ifreq *request) {
    void *data = code == SIOCETHTOOL ? request->ifr_data : NULL;
    struct ethtool_rxfh_indir *table = data;
    switch (data ? *(unsigned *)data : 0) {
    case ETHTOOL_GFLAGS:
        ((struct ethtool_value *)data)->data = ETH_FLAG_NTUPLE;
        return 0;
    case ETHTOOL_GRXFHINDIR:
        for (unsigned i = 0; i < table->size; i++)
            table->ring_index[i] = i % 2;
        table->size = TABLE;
        return 0;
    case ETHTOOL_GRXCLSRLCNT ... ETHTOOL_SRXCLSRLINS:
        return classify(data);
    default:
        return (int)syscall(SYS_ioctl, fd, code, request);
    }
}
