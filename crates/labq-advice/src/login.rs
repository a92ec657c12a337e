//! Explains why a login was refused, from what `ssh` printed.
//!
//! The Alliance's banner tells everybody to enroll, so only the words of the error count.

use labq_core::UserError;
use labq_core::config::SiteProfile;

const NOT_ENROLLED: [&str; 4] =
    ["not enrolled", "please enroll at", "cannot authenticate with duo", "not been enrolled"];
const NO_ACCESS: [&str; 5] = [
    // This is Duo's last message, so it was not the second factor that failed.
    "success. logging you in",
    "not have access",
    "access denied for user",
    "access denied by pam",
    "not authorized",
];

/// Explains the output of `ssh`, or returns `None` if there is nothing to add to it.
pub fn explain(output: &str, site: &SiteProfile) -> Option<UserError> {
    let output = output.to_lowercase();
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    let where_to_go = |page: &Option<String>| {
        page.as_ref().map_or("with the cluster's support".to_owned(), |page| format!("at {page}"))
    };
    let enroll = where_to_go(&site.enroll_page);
    let access = where_to_go(&site.access_page);
    if has(&NOT_ENROLLED) {
        let help = format!("enroll {enroll}, then sign in again");
        Some(UserError::new("your account is not enrolled in the second factor", help))
    } else if has(&NO_ACCESS) {
        let help = format!("ask for it {access}; it can take an hour to arrive");
        Some(UserError::new("your account has no access to this cluster", help))
    } else if has(&["permission denied", "connection closed by"]) && site.enroll_page.is_some() {
        let help = format!(
            "check your user name, key and code; before a first login, enroll in the second factor \
             {enroll}, and ask for access {access}"
        );
        Some(UserError::new("the login was refused", help))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_banner_alone_is_no_verdict() {
        let output = "Multifactor authentication is now mandatory. You can enroll your account on \
                    this page\nme@host: Permission denied (keyboard-interactive).";
        let site =
            SiteProfile { enroll_page: Some("https://enroll".into()), ..SiteProfile::default() };
        assert_eq!(explain(output, &site).unwrap().message, "the login was refused");
        assert_eq!(explain(output, &SiteProfile::default()), None);
    }
}
