/*
 * Forming a group. Each member has a card, and the cards are gathered up a binomial tree over the
 * list to the root, which makes them its first lineup. If anything goes wrong on the way, members
 * send their cards straight to the root, and it calls on all that it has not heard from. A card
 * that comes to a root whose group is running asks to join it.
 *
 * All this travels in letters, aside. Members may be at different groups of one number, so each
 * counts those that it has created with the same list, and a letter names that generation.
 */
#ifndef FW_FORM_H
#define FW_FORM_H

#include "protocol.h"

enum fw_letter_kind {
    FW_HELLO,   /* to each neighbour in the tree, with our card */
    FW_CARDS,   /* to the parent: some of those of our subtree */
    FW_CARD,    /* to the root: ours, which may say that we have gone */
    FW_ROLL,    /* from the root: send it */
    FW_AWAY,    /* to a neighbour: go to the root yourself */
    FW_ALARM,   /* likewise, and if it does not answer it is dead, not late */
    FW_FORMED,  /* to a child: do so if your lineup does not come soon */
    FW_REFUSAL, /* with a fault: there will be no such group */
    FW_LETTER_KINDS,
};

struct fw_envelope {
    enum fw_letter_kind kind;
    uint32_t number, generation;
    uint64_t digest;    /* of the list; 0 from one that joins */
    uint32_t addressee; /* the nonce of the group that is being answered; or 0 */
};

struct fw_letter {
    TAILQ_ENTRY(fw_letter) link;
    uint32_t from;
    struct fw_envelope envelope;
    struct fw_seat card;       /* FW_HELLO, FW_CARD */
    struct fw_reader enclosed; /* FW_CARDS, FW_REFUSAL */
    uint8_t bytes[];
};

/* The groups that this member has created with one number and list. */
struct fw_history {
    uint32_t number, created;
    uint64_t digest;
    bool formed; /* one has, so that a member still at generation 0 must have started anew */
};

struct fw_forming {
    fanwire_group *group;
    struct fw_history *history; /* NULL for one that joins */
    struct fw_neighbour {
        uint32_t id;
        uint32_t due;                /* cards */
        uint32_t nonce;              /* 0 until it has greeted us */
    } neighbours[FW_MAX_NEIGHBOURS]; /* the children, then any parent */
    unsigned child_count, neighbour_count;
    struct fw_lineup cards; /* at the root, a seat for each member; elsewhere, with no index */
    uint32_t due;
    bool alarmed;
    bool rolled;  /* at the root */
    bool overdue; /* there, the start is over; elsewhere, the parent has its lineup */
    struct fw_timer timer;
};

/* form.c */
struct fw_neighbour *fw_form_neighbour(struct fw_forming *forming, uint32_t id);
/* A letter for this very group. Returns false if it is malformed. */
bool fw_form_read(struct fw_forming *forming, const struct fw_letter *letter);
/* Gives up on the tree. */
void fw_form_bypass(struct fw_forming *forming);
/* At the root. Returns false if it has that member's already. */
bool fw_form_take_card(struct fw_forming *forming, const struct fw_seat *card);

/* letter.c */
struct fw_history *fw_history_get(fanwire_context *context, uint32_t number, uint64_t digest);
void fw_letter_send(fanwire_context *context, uint32_t to, struct fw_envelope envelope,
                    const struct fw_seat *cards, uint32_t count);
void fw_letter_refuse(fanwire_context *context, uint32_t to, struct fw_envelope envelope,
                      const struct fw_fault *fault);
/* Reads again the letters that have been kept for a group of that number. */
void fw_letters_sort(fanwire_context *context, uint32_t number);

#endif
